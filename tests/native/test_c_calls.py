"""The C library's errors, and its use from threads and forked children."""

import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p
from importlib.metadata import version

import numpy as np
import pytest
import tiny_models
from native import c_library
from native.c_library import Failure, Model

SAVED = c_library.ROOT / "tests/formats/nvt1"
CLASSIFIER, SEGMENTER, DETECTOR = (SAVED / f"{name}.nvt" for name in ("mvformer", "vibid-segmenter", "mvformer-masks"))
IMAGES = list(np.random.default_rng(0).integers(0, 256, (8, 70, 90, 3), np.uint8))


@pytest.fixture(autouse=True)
def c():
    return c_library.library()


def test_the_version_is_the_packages(c):
    assert c.normvit_version().decode() == version("normvit")


@pytest.mark.parametrize(
    ("damage", "status", "message"),
    [
        (None, c_library.CANNOT_READ, "model.nvt "),
        (lambda _: b"GIF89a" * 20, c_library.BAD_FILE, "model.nvt is not a .nvt model"),
        (lambda whole: whole[:1000], c_library.BAD_FILE, "model.nvt is truncated"),
        (lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]), c_library.BAD_FILE, "checksum"),
        (lambda whole: whole[:8] + struct.pack("<I", 99) + whole[12:], c_library.NEWER_FILE, "format 99"),
    ],
)
def test_a_bad_file_has_a_status_and_a_message(tmp_path, damage, status, message):
    if damage:
        (tmp_path / "model.nvt").write_bytes(damage(CLASSIFIER.read_bytes()))
    with pytest.raises(Failure, match=message) as raised:
        Model(tmp_path / "model.nvt")
    assert raised.value.status == status


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        (CLASSIFIER, "threads", 0),
        (CLASSIFIER, "img_size", 5000),
        (CLASSIFIER, "tile", 64),
        (CLASSIFIER, "min_score", 0.5),
        (SAVED / "dinov2-int8.nvt", "img_size", 56),
        (SEGMENTER, "tile", 31),
        (SEGMENTER, "max_objects", 5),
        (DETECTOR, "max_objects", 0),
        (DETECTOR, "nms_iou", np.nan),
        (DETECTOR, "min_score", 1.5),
    ],
)
def test_a_bad_option_is_named(path, name, value):
    with pytest.raises(Failure, match=f"option {name}") as raised:
        Model(path, **{name: value})
    assert raised.value.status == c_library.INVALID_ARGUMENT


def test_a_tile_that_would_be_enlarged_past_the_networks_limit_is_refused_before_resizing(tmp_path):
    (path := tmp_path / "zoom.nvt").write_bytes(tiny_models.nvt("mvformer-segmenter", tile=32, max_zoom=128.0))
    with pytest.raises(Failure, match="smaller tile") as raised:
        Model(path, tile=1000).predict(np.zeros((8, 200, 3), np.uint8))
    assert raised.value.status == c_library.INVALID_ARGUMENT


def test_an_instruction_set_that_is_not_there_is_named(monkeypatch):
    model = Model(CLASSIFIER)
    usable = model.info.instruction_set.decode()
    monkeypatch.setenv("NORMVIT_ISA", "mmx")
    with pytest.raises(Failure, match=f"'mmx'.* only {usable}") as raised:
        Model(CLASSIFIER)
    assert raised.value.status == c_library.UNSUPPORTED_CPU


def test_null_pointers_and_impossible_images_are_refused(c):
    model, pixels, invalid = Model(CLASSIFIER), IMAGES[0].ctypes.data, c_library.INVALID_ARGUMENT
    calls = [(None, pixels, 90, 70, 0), (model.handle, None, 90, 70, 0)]
    for shape in [(0, 70, 0), (90, -1, 0), (2**31 - 1, 2**31 - 1, 0), (90, 70, 90), (90, 70, -270)]:
        calls.append((model.handle, pixels, *shape))
    for arguments in calls:
        assert c.normvit_predict(*arguments, byref(result := c_void_p(1))) == invalid
        assert result.value is None
    assert c.normvit_predict(model.handle, pixels, 90, 70, 0, None) == invalid
    assert c.normvit_open(bytes(CLASSIFIER), None, None) == invalid
    assert c.normvit_open(None, None, byref(handle := c_void_p(1))) == invalid and handle.value is None
    assert not c.normvit_get_info(None)
    c.normvit_close(None), c.normvit_free_result(None)


def test_each_thread_has_its_own_last_error(c):
    c.normvit_open(None, None, None)
    with ThreadPoolExecutor(1) as pool:
        assert "missing.nvt" in str(pool.submit(Model, "missing.nvt").exception())
    assert b"NULL" in c.normvit_last_error()


@pytest.mark.parametrize(("path", "options"), [(CLASSIFIER, {}), (SEGMENTER, {}), (DETECTOR, {"min_score": 0.0})])
def test_threads_share_a_model(path, options):
    model, alone = Model(path, threads=2, **options), list(map(Model(path, threads=1, **options).predict, IMAGES))
    assert alone[0] != alone[1]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict, IMAGES * 3)) == alone * 3


def run_alone(program):
    start = f"import os, numpy as np; from native.c_library import *; path = {str(SEGMENTER)!r}\n"
    environment = os.environ | {"PYTHONPATH": str(c_library.ROOT / "tests")}
    subprocess.run([sys.executable, "-c", start + program], env=environment, check=True, timeout=60)


def test_a_forked_child_predicts_with_its_parents_model_and_with_its_own():
    run_alone("""
import signal
model, pixels = Model(path, threads=2), np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
wanted = model.predict(pixels)
if not (child := os.fork()):
    signal.alarm(20)
    os._exit(not model.predict(pixels) == Model(path, threads=2).predict(pixels) == wanted)
assert os.waitpid(child, 0)[1] == 0
""")


@pytest.mark.skipif(sys.platform != "linux" or "ASAN_OPTIONS" in os.environ, reason="limits the address space")
def test_running_out_of_memory_is_a_status_and_the_model_goes_on_working():
    run_alone("""
import resource
model, pixels = Model(path, threads=1), np.zeros((16000, 16000, 3), np.uint8)
wanted, used = model.predict(pixels[:9, :9]), int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
with pytest.raises(Failure) as raised:
    model.predict(pixels)
assert raised.value.status == OUT_OF_MEMORY and model.predict(pixels[:9, :9]) == wanted
""")
