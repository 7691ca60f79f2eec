import multiprocessing
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import normvit

FOLDER = Path(__file__).parents[1] / "formats/v1"


@pytest.mark.parametrize("name", ["run", "vibid", "retinanet"])
def test_a_used_predictor_pickles(name):
    model = normvit.load(FOLDER / name)
    wanted = model.predict(FOLDER / "data/val")
    assert pickle.loads(pickle.dumps(model)).predict(FOLDER / "data/val") == wanted


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_a_forked_child_predicts_and_loads():
    code = """
import multiprocessing, sys, torch, normvit
torch.set_num_threads(2)
model = normvit.load(sys.argv[1], img_size=128)
def score(_=None): return model.predict(sys.argv[2])[0]["score"]
def loaded(_): return normvit.load(sys.argv[1], img_size=128).predict(sys.argv[2])[0]["score"]
wanted = score(); torch.ones(1 << 20).sum()
for work in (score, loaded):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert abs(pool.map_async(work, [0]).get(60)[0] - wanted) < 1e-5
"""
    subprocess.run([sys.executable, "-c", code, FOLDER / "run", FOLDER / "data/val"], check=True)
