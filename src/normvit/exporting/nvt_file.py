"""Writes a tree of calls as the bytes of a .nvt file. docs/nvt-format.md defines the format."""

import json
import struct
import zlib
from typing import Any

import torch
from torch import Tensor

from normvit.inference.native import Call
from normvit_runtime.card import Card
from normvit_runtime.migration import FORMAT_VERSION
from normvit_runtime.tasks.pipelines import pipeline_for

MAGIC = b"\x89NVT\r\n\x1a\n"
VERSION = 1

_NONE, _INTEGER, _NUMBER, _TEXT, _LIST, _CALL = range(6)
_TENSORS = {torch.float32: 6, torch.int8: 7}
_HEADER_BYTES, _ENTRY_BYTES, _TENSOR_ALIGNMENT = 32, 16, 64

# A kind, a count, and a number or the bytes that the entry points to.
_Entry = tuple[int, int, float | bytes]


def model_call(card: Card, has_fixed_size: bool, nodes: list[Call], head: Call) -> Call:
    """Return the root of a file's tree."""
    text = json.dumps({"format_version": FORMAT_VERSION, "card": card.model_dump(mode="json")})
    return Call("model", text, _card_call(card), has_fixed_size, nodes, head)


def serialized(root: Call) -> bytes:
    """Return the file that holds a tree, with its header and its checksum."""
    entries = _entries(root)
    table, data, start = bytearray(), bytearray(), _HEADER_BYTES + _ENTRY_BYTES * len(entries)
    for kind, count, payload in entries:
        if isinstance(payload, bytes):
            data += bytes(0 if kind == _TEXT else -(start + len(data)) % _TENSOR_ALIGNMENT)
            table += struct.pack("<IIQ", kind, count, start + len(data))
            data += payload
        else:
            table += struct.pack("<IId" if kind == _NUMBER else "<IIq", kind, count, payload)
    checked = struct.pack("<QQ", start + len(data), len(entries)) + table + data
    return MAGIC + struct.pack("<II", VERSION, zlib.crc32(checked)) + checked


def _entries(value: Any) -> list[_Entry]:
    """Return a value's entry, followed by those of its children."""
    own: _Entry
    children: list[Any]
    match value:
        case None:
            return [(_NONE, 0, 0)]
        case int() | float():
            return [(_INTEGER if isinstance(value, int) else _NUMBER, 0, value)]
        case str():
            # A folder's name, and so a class's, may hold bytes that are not Unicode.
            text = value.encode(errors="backslashreplace")
            return [(_TEXT, len(text), text)]
        case Tensor() if value.dim() == 0:
            return _entries(value.item())
        case Tensor():
            own, children = (_TENSORS[value.dtype], value.dim(), value.detach().numpy().tobytes()), list(value.shape)
        case Call():
            own, children = (_CALL, len(value.arguments), 0), [value.function, *value.arguments]
        case _:
            own, children = (_LIST, len(value), 0), value
    return [own, *(entry for child in children for entry in _entries(child))]


def _card_call(card: Card) -> Call:
    """Return the card's values that a program without a JSON parser needs."""
    own, thresholds = card.preprocessing, getattr(pipeline_for(card), "thresholds", [])
    # Older detectors and segmenters stored a classifier's values here, and never used them.
    resize, crop_pct = ("fit", 1.0) if card.head else (own.resize, own.crop_pct)
    labels = card.task, card.classes, card.ids, [float(least) for least in thresholds]
    sizes = own.size, own.short_side, own.tile, own.max_zoom, crop_pct, resize, own.interpolation.lower()
    return Call("card", *labels, *sizes, own.mean, own.std, card.max_objects, card.nms_iou)
