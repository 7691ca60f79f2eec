"""Masks that give each object a number or a colour of its own."""

from collections.abc import Callable, Iterator

import numpy as np

from normvit.data.discovery.class_lists import find_class_list
from normvit.data.discovery.scan import Match, Scan, Strength, WrongLabels
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.formats.mask_folders import layer_faults
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.mask_files import Mask, read_mask
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.object_collector import Labelled, ObjectCollector
from normvit.data.labels.objects import ObjectSplit, encode
from normvit.data.masking.pairs import Layer, find_pairs
from normvit.data.masking.published import CITYSCAPES, VOC_CLASSES, is_voc, voc_colours
from normvit.data.sources.names import parent_of
from normvit_runtime.errors import UnreadableImage

MAX_OBJECTS = 5000
# Cityscapes numbers an object as its label id times this, plus a count. A crowd has the label id alone.
_PER_CLASS, _FIRST_THING = 1000, 24

# An object's class and whether it is a crowd, from its number and its pixels. None for what is no object.
Namer = Callable[[int, np.ndarray], tuple[str, bool] | None]


def matches(scan: Scan) -> list[Match]:
    if not (pairs := find_pairs(scan)):
        return []
    classes = next((layer for layer in pairs.layers if not layer.names_instances), None)
    if layer := next((layer for layer in pairs.layers if layer.names_instances), None):
        strength = Strength.LIKELY if classes else Strength.CERTAIN
    elif scan.labels is ObjectSplit or scan.read_options.format:
        layer, classes, strength = pairs.layers[0], None, Strength.NAMES
    else:
        return []
    evidence = f"{len(layer.masks):,} masks that number their objects, such as {next(iter(layer.masks.values()))}"
    return [Match(evidence, ObjectSplit, lambda: _read(scan, layer, classes), strength)]


def _read(scan: Scan, layer: Layer, classes: Layer | None) -> DataSet:
    collector, source = ObjectCollector(scan.source), scan.source
    listed = find_class_list(scan, dict.fromkeys(map(parent_of, layer.masks)), collector.notes)
    names = listed.names if listed else VOC_CLASSES if classes and is_voc(classes) else []
    numbers: list[list[int]] = []
    used = [listed.file] if listed else []
    for photo, file in layer.masks.items():
        try:
            mask, namer = read_mask(source.image(file)), _one_class(names)
            if "instanceids" in layer.words:
                namer = _cityscapes
            elif classes:
                if photo not in classes.masks:
                    raise ValueError("it has no mask of classes")
                namer = _by_class_mask(read_mask(source.image(classes.masks[photo])), mask, names)
                used.append(classes.masks[photo])
            numbers.append(_numbers(mask))
            collector.add(photo, mask.codes.shape[::-1], list(_objects(mask, numbers[-1], namer)))
            used.append(file)
        except (UnreadableImage, ValueError) as error:
            collector.faults.append(
                f"{error}." if isinstance(error, UnreadableImage) else f"{source.path(file)}: {error}."
            )
    if not layer.names_instances and not scan.read_options.format and (len(names) > 2 or not _count_objects(numbers)):
        raise WrongLabels(source.root, MaskSplit, ObjectSplit)
    collector.faults += layer_faults(scan, layer)
    return with_listed_splits(collector.dataset("instance masks", used), scan, "segmentation")


def _count_objects(numbers: list[list[int]]) -> bool:
    """Objects count up from 1, or take ever new numbers. Classes come back to the same few."""
    counting = sum(own == list(range(1, len(own) + 1)) for own in numbers)
    return 2 * counting > len(numbers) or len({n for own in numbers for n in own}) > max(map(len, numbers), default=0)


def _numbers(mask: Mask) -> list[int]:
    if mask.lossy:
        raise ValueError("JPEG blurs the numbers of objects; save masks as PNG")
    numbers = [number for number in np.unique(mask.codes).tolist() if number]
    if len(numbers) > MAX_OBJECTS:
        raise ValueError(f"it is over the limit of {MAX_OBJECTS:,} objects")
    # VOC outlines its objects in 255.
    void = voc_colours([255])[0] if mask.coloured else 255 if mask.palette is not None and 254 not in numbers else None
    return [number for number in numbers if number != void]


def _objects(mask: Mask, numbers: list[int], namer: Namer) -> Iterator[Labelled]:
    codes = np.asfortranarray(mask.codes)
    for number in numbers:
        if named := namer(number, inside := codes == number):
            rows, columns = np.flatnonzero(inside.any(1)).tolist(), np.flatnonzero(inside.any(0)).tolist()
            yield Labelled(named[0], (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1), encode(inside), named[1])


def _one_class(names: list[str]) -> Namer:
    return lambda number, inside: (names[-1] if len(names) in (1, 2) else "object", False)


def _cityscapes(number: int, inside: np.ndarray) -> tuple[str, bool] | None:
    label = number // _PER_CLASS or number
    return (CITYSCAPES[label], number < _PER_CLASS) if label in CITYSCAPES and label >= _FIRST_THING else None


def _by_class_mask(classes: Mask, mask: Mask, names: list[str]) -> Namer:
    if classes.codes.shape != mask.codes.shape:
        raise ValueError("its mask of classes has another size")
    known = dict(zip(voc_colours(range(len(names))) if classes.coloured else range(len(names)), names, strict=True))

    def namer(number: int, inside: np.ndarray) -> tuple[str, bool]:
        values, counts = np.unique(classes.codes[inside], return_counts=True)
        value = int(values[counts.argmax()])
        return known.get(value, f"#{value:06x}" if classes.coloured else str(value)), False

    return namer
