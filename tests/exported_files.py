"""Compares an exported file with its run, in a process that never imports torch."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from pycocotools import mask as rle

import normvit

PROGRAM = """
import json, os, pickle, sys
import normvit_runtime, normvit_runtime.cli
path, images, tile, writers = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4:]
model = normvit_runtime.load(path, threads=2, tile=tile)
found = [model.predict(images, out="out", **{name: name for name in writers})]
flags = [path, images, "--out", "out", "--csv", "table.csv", *(["--tile", str(tile)] if tile else [])]
assert normvit_runtime.cli.main(flags) == 0 and "normvit" not in sys.modules
import normvit, normvit.cli
assert normvit.cli.main(["predict", *flags]) == 0
found.append(pickle.loads(pickle.dumps(normvit.load(path, tile=tile))).predict(images))
assert not {"torch", "timm", "scipy", "matplotlib"} & sys.modules.keys()
pickle.dump(found, open("found.pickle", "wb"))
sys.stdout.flush()
if hasattr(os, "fork"):
    if not (child := os.fork()):
        import signal
        signal.alarm(20)
        sys.exit(len(model.predict(images)) != len(found[0]))
    assert os.waitpid(child, 0)[1] == 0
"""


def assert_same(found, wanted):
    if isinstance(wanted, np.ndarray):
        assert (found == wanted).mean() > 0.999
    elif isinstance(wanted, dict) and "counts" in wanted:
        assert rle.area(rle.merge([found, wanted], 1)) >= 0.99 * rle.area(rle.merge([found, wanted]))
    elif isinstance(wanted, dict):
        assert found.keys() - {"overlay", "mask_path"} == wanted.keys()
        for key in wanted:
            if key in ("box", "bbox"):  # They are rounded to 0.01.
                assert found[key] == pytest.approx(wanted[key], abs=0.021)
            else:
                assert_same(found[key], wanted[key])
    elif isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        assert found == pytest.approx(wanted, abs=1e-3)


def check(run, path, images, folder, tile=None, writers=()):
    folder.mkdir()
    words = [sys.executable, "-c", PROGRAM, path, images, json.dumps(tile), *writers]
    subprocess.run(words, cwd=folder, check=True, timeout=300)
    wanted, found = normvit.load(run, tile=tile).predict(images), pickle.loads((folder / "found.pickle").read_bytes())
    assert_same(found, [wanted, wanted])
    assert all((folder / result["overlay"]).exists() for result in found[0])
    assert all((folder / name).exists() for name in ("table.csv", *writers))
    return wanted
