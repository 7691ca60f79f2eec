"""A .nvt file that is truncated, damaged, newer or not ours gets a clear error, and never a crash."""

import contextlib
import os
import pickle
import random
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import normvit_runtime
from normvit_runtime import NormvitError
from normvit_runtime.backends.native import NativeBackend

FILES = sorted((Path(__file__).parents[1] / "formats/nvt1").glob("*.nvt"))
WHOLE = FILES[0].with_name("mvformer.nvt").read_bytes()
ENTRY = np.dtype([("kind", "<u4"), ("count", "<u4"), ("payload", "<i8")])
INTEGER, TEXT, LIST, FLOAT32 = 1, 3, 4, 6


def sealed(content):
    """The file with a valid size and checksum, as a faulty writer would give it."""
    rest = struct.pack("<Q", len(content)) + content[24:]
    return bytes(content[:12]) + struct.pack("<I", zlib.crc32(rest)) + rest


def table_of(content):
    return np.frombuffer(content, ENTRY, struct.unpack_from("<Q", content, 24)[0], 32)


def with_entry(kind, field, value):
    """The file with one field changed in its last entry of a kind."""
    table = table_of(content := bytearray(WHOLE))
    table[field][np.flatnonzero(table["kind"] == kind)[-1]] = value
    return sealed(content)


def nested(depth):
    return sealed(WHOLE[:24] + struct.pack("<Q", depth) + struct.pack("<IIQ", LIST, 1, 0) * depth)


FAULTS = {
    "is truncated: it has 0 bytes": b"",
    "is truncated: it has 20 bytes": WHOLE[:20],
    f"is truncated: it has 1000 bytes instead of {len(WHOLE)}": WHOLE[:1000],
    f"is damaged: it has {len(WHOLE) + 1} bytes": WHOLE + b"\0",
    "checksum does not match": WHOLE[:-1] + bytes([WHOLE[-1] ^ 1]),
    "has format 2, and this runtime reads up to 1. Upgrade": WHOLE[:8] + struct.pack("<I", 2) + WHOLE[12:],
    "is not a .nvt model": b"version https://git-lfs.github.com/spec/v1\n",
    "table is too long": sealed(WHOLE[:24] + struct.pack("<Q", 1 << 60) + WHOLE[32:]),
    "nested too deeply": nested(100_000),
    "ends early": nested(3),
    "lies past its end": with_entry(TEXT, "count", 2**32 - 1),
    "overlap": with_entry(FLOAT32, "payload", 64),
    "not aligned": with_entry(FLOAT32, "payload", 4),
    "no node makes": with_entry(INTEGER, "payload", 2),
    "expected a step, not global_peel": sealed(WHOLE.replace(b"global_pool", b"global_peel")),
    "card does not match": sealed(WHOLE.replace(b'"blue", ', b" " * 8)),
    "not valid JSON": sealed(WHOLE.replace(b'{"format', b'["format')),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(tmp_path, message):
    (path := tmp_path / "model.nvt").write_bytes(FAULTS[message])
    with pytest.raises(NormvitError, match=message) as raised:
        normvit_runtime.load(path)
    assert str(raised.value).startswith(str(path))


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe.nvt")
    for name, message in {"pipe.nvt": "is not a file", ".": "normvit export", "gone.nvt": "No such file"}.items():
        with pytest.raises(NormvitError, match=message):
            normvit_runtime.load(tmp_path / name)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_changed_tables_are_refused_or_run(path):
    """A quick, seeded form of tests/native/fuzz_model.cpp. `make sanitize` runs it under AddressSanitizer."""
    generator, whole, ran = random.Random(0), path.read_bytes(), 0
    side = normvit_runtime.load(path).card.preprocessing.size
    for _ in range(500):
        table = table_of(content := bytearray(whole))
        field, at = generator.choice(["kind", "count", *["payload"] * 6]), generator.randrange(len(table))
        old = int(table[field][at])
        # Changing all equal entries at once, such as a layer's width, more often leaves a model that opens.
        chosen = at if generator.random() < 0.5 else table == table[at]
        table[field][chosen] = generator.choice([old - 1, old + 1, old // 2, old * 2, 0, 2**31 - 1]) % 2**32
        with contextlib.suppress(NormvitError):
            NativeBackend(sealed(content), 1)(np.full((1, side, side, 3), 200, np.uint8))
            ran += 1
    assert 20 < ran < 400


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_threads_share_one_model(path):
    model = normvit_runtime.load(path, threads=1)
    side = model.card.preprocessing.size
    images = np.random.default_rng(0).integers(0, 256, (24, 1, side, side, 3), np.uint8)
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(model.backend, images))
    np.testing.assert_equal(found, list(map(model.backend, images)))
    # Only a few, since two threads crawl while another test has the second core.
    np.testing.assert_equal(found[:2], list(map(NativeBackend(path, 2), images[:2])))


# Another library of the parent, such as PyTorch, has started OpenMP's threads.
FORKING = """
import ctypes, os, signal, sys
work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL("libgomp.so.1").GOMP_parallel(work, None, 2, 0)
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1] != 0)
signal.alarm(60)
import numpy, normvit_runtime
normvit_runtime.load(sys.argv[1], threads=2).predict(numpy.zeros((64, 64, 3), "uint8"))
os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux builds use OpenMP")
def test_a_forked_child_opens_its_own_model():
    subprocess.run([sys.executable, "-c", FORKING, FILES[0].with_name("vibid-segmenter.nvt")], check=True)


def test_a_model_outlives_its_file_and_keeps_its_limits_when_pickled(tmp_path):
    (path := tmp_path / "model.nvt").write_bytes(FILES[0].with_name("mvformer-masks.nvt").read_bytes())
    model = normvit_runtime.load(path, max_objects=2)
    path.write_bytes(b"")
    image = np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8)
    assert pickle.loads(pickle.dumps(model)).backend(image)["boxes"].shape == (1, 2, 4)


@pytest.mark.parametrize(("given", "wanted"), [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7")])
def test_waiting_threads_soon_give_up_their_cores(given, wanted):
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-c", "import sys, normvit_runtime; normvit_runtime.load(sys.argv[1])", FILES[0]]
    shown = subprocess.run(command, env=plain | given | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True)
    assert f"GOMP_SPINCOUNT = '{wanted}'" in shown.stderr
