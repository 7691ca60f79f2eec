"""Calls libnormvit through ctypes. `make c-library` installs it in build/c, and NORMVIT_C_PREFIX names another."""

import ctypes
import functools
import os
from ctypes import POINTER, byref, c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_uint8, c_uint16, c_void_p
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
PREFIX = Path(os.environ.get("NORMVIT_C_PREFIX", ROOT / "build/c"))
INVALID_ARGUMENT, CANNOT_READ, BAD_FILE, NEWER_FILE, UNSUPPORTED_CPU, OUT_OF_MEMORY = range(1, 7)


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Options = struct(threads=c_int, img_size=c_int, tile=c_int, max_objects=c_int, nms_iou=c_double, min_score=c_double)
Info = struct(
    task=c_int,
    class_count=c_int,
    class_names=POINTER(c_char_p),
    class_ids=POINTER(c_int64),
    img_size=c_int,
    instruction_set=c_char_p,
)
Object = struct(label=c_int, score=c_float, box=c_float * 4, mask=POINTER(c_uint8), mask_place=c_int * 4)
Result = struct(
    scores=POINTER(c_float),
    labels=POINTER(c_int),
    label_count=c_int,
    objects=POINTER(Object),
    object_count=c_int,
    reached_max_objects=c_int,
    mask=POINTER(c_uint16),
)


def library_file():
    found = sorted(PREFIX.glob("lib*/libnormvit.so"))
    if not found and "NORMVIT_C_PREFIX" not in os.environ:
        pytest.skip("the C library is not built; run `make c-library`")
    return found[0]


@functools.cache
def library():
    c = ctypes.CDLL(library_file())
    c.normvit_last_error.restype = c.normvit_version.restype = c_char_p
    c.normvit_default_options.restype, c.normvit_get_info.restype = Options, POINTER(Info)
    c.normvit_predict.argtypes = [c_void_p, c_void_p, c_int, c_int, c_size_t, c_void_p]
    return c


class Failure(Exception):
    def __init__(self, status):
        super().__init__(os.fsdecode(library().normvit_last_error()))
        self.status = status


class Model:
    def __init__(self, path, **given):
        self.c, self.handle = library(), c_void_p()
        options = self.c.normvit_default_options()
        for name, value in given.items():
            setattr(options, name, 0 if value == "none" else value)
        if status := self.c.normvit_open(os.fsencode(path), byref(options), byref(self.handle)):
            raise Failure(status)
        self.info = self.c.normvit_get_info(self.handle).contents

    def __del__(self):
        if hasattr(self, "handle"):
            self.c.normvit_close(self.handle)

    def predict(self, pixels):
        """Return the result's fields as lists and arrays. `pixels` may have gaps between its rows."""
        (height, width), pointer = pixels.shape[:2], POINTER(Result)()
        address, stride = pixels.ctypes.data, pixels.strides[0]
        if status := self.c.normvit_predict(self.handle, address, width, height, stride, byref(pointer)):
            raise Failure(status)
        result = pointer.contents
        answer = {
            "scores": result.scores[: self.info.class_count] if result.scores else None,
            "labels": result.labels[: result.label_count],
            "objects": [_as_tuple(found, (height, width)) for found in result.objects[: result.object_count]],
            "reached_max_objects": bool(result.reached_max_objects),
            "mask": np.ctypeslib.as_array(result.mask, (height, width)).tobytes() if result.mask else None,
        }
        self.c.normvit_free_result(pointer)
        return answer


def _as_tuple(found, shape):
    mask, (x, y, width, height) = np.zeros(shape, np.uint8), found.mask_place
    if found.mask:
        mask[y : y + height, x : x + width] = np.ctypeslib.as_array(found.mask, (height, width))
    return found.label, found.score, list(found.box), np.packbits(mask).tobytes() if found.mask else None


def picture(size):
    """Noisy blotches, so that a pixel out of place changes the answer, with gaps between the rows in memory."""
    (width, height), rng = size, np.random.default_rng(size)
    coarse = rng.integers(0, 256, (height // 6 + 1, width // 6 + 2, 3), np.uint8)
    pixels = np.array(Image.fromarray(coarse).resize((width + 5, height), Image.Resampling.NEAREST))
    pixels ^= rng.integers(0, 64, pixels.shape, np.uint8)
    return pixels[:, 2:-3]
