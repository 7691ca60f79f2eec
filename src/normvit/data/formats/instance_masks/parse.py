"""Turns each number or colour of an instance mask into an object."""

from collections.abc import Iterator

import numpy as np

from normvit.data.discovery.class_lists import ClassList, find_class_list
from normvit.data.discovery.scan import Scan, WrongLabels
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.mask_files import Mask, read_mask
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.object_collector import LabelledObject, ObjectCollector
from normvit.data.labels.objects import ObjectSplit, encode
from normvit.data.masking.pairs import MaskSet
from normvit.data.masking.published import CITYSCAPES, VOC_CLASSES, is_voc, voc_colours

MAX_OBJECTS = 5000
# Cityscapes numbers an object as its label id times 1000, plus a count. A crowd has the label id alone.
_IDS_PER_CLASS, _FIRST_OBJECT_CLASS = 1000, 24


def read(scan: Scan, instances: MaskSet, classes: MaskSet | None) -> DataSet:
    """Read the objects in the `instances` masks. Each takes its class from the `classes` masks, if there are any."""
    collector, image, numbers = ObjectCollector(scan.source), scan.source.image, list[list[int]]()
    listed = find_class_list(scan, instances.folders, collector.notes)
    listed = listed or ClassList("", VOC_CLASSES if classes and is_voc(classes) else [])
    is_cityscapes, used = "instanceids" in instances.words, [listed.file]
    for photo, files in instances.masks.items():
        with collector.reading(files[0]):
            class_files = classes.masks.get(photo, []) if classes and not is_cityscapes else None
            if class_files == []:
                raise ValueError("it has no mask of classes")
            class_mask, objects = read_mask(*map(image, class_files)) if class_files else None, list[LabelledObject]()
            for mask in map(read_mask, map(image, files)):
                numbers.append(_object_numbers(mask))
                objects += _objects(mask, numbers[-1], class_mask, listed, is_cityscapes)
            collector.add(photo, mask.codes.shape[::-1], objects)
            used += files + (class_files or [])
    is_stated = instances.named_as_instances or scan.read_options.format
    if not is_stated and (len(listed.names) > 2 or not _are_object_numbers(numbers)):
        raise WrongLabels(scan.source.root, MaskSplit, ObjectSplit)
    collector.faults += instances.faults
    collector.notes += instances.notes
    return with_listed_splits(collector.dataset("instance masks", used), scan, "segmentation")


def _are_object_numbers(numbers: list[list[int]]) -> bool:
    """Return whether the masks' values number objects: they count up from 1, or differ from mask to mask."""
    counting = sum(own == list(range(1, len(own) + 1)) for own in numbers)
    return 2 * counting > len(numbers) or len({n for own in numbers for n in own}) > max(map(len, numbers), default=0)


def _object_numbers(mask: Mask) -> list[int]:
    """Return the values in a mask that stand for objects."""
    if mask.lossy:
        raise ValueError("JPEG blurs the numbers of objects; save masks as PNG")
    numbers = [number for number in np.unique(mask.codes).tolist() if number]
    if len(numbers) > MAX_OBJECTS:
        raise ValueError(f"it is over the limit of {MAX_OBJECTS:,} objects")
    # VOC outlines its objects in 255.
    void = voc_colours([255])[0] if mask.coloured else 255 if mask.palette is not None and 254 not in numbers else None
    return [number for number in numbers if number != void]


def _objects(
    mask: Mask, numbers: list[int], classes: Mask | None, listed: ClassList, is_cityscapes: bool
) -> Iterator[LabelledObject]:
    """Yield an object for each id in an instance mask, with the commonest class under it in the mask `classes`.

    Without that mask, all objects have one class, unless their ids are Cityscapes', which include the class.
    """
    if classes and classes.codes.shape != mask.codes.shape:
        raise ValueError("its mask of classes has another size")
    codes, names = np.asfortranarray(mask.codes), listed.by_value()
    if classes and classes.coloured:
        names = dict(zip(listed.colours or voc_colours(names), listed.names, strict=True))
    for number in numbers:
        inside, name = codes == number, listed.names[-1] if len(listed.names) in (1, 2) else "object"
        if is_cityscapes:
            if (label := number // _IDS_PER_CLASS or number) not in CITYSCAPES or label < _FIRST_OBJECT_CLASS:
                continue
            name = CITYSCAPES[label]
        elif classes:
            values, counts = np.unique(classes.codes[inside], return_counts=True)
            value = int(values[counts.argmax()])
            name = names.get(value, f"#{value:06x}" if classes.coloured else str(value))
        rows, columns = np.flatnonzero(inside.any(1)).tolist(), np.flatnonzero(inside.any(0)).tolist()
        box = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
        yield LabelledObject(name, box, encode(inside), is_cityscapes and number < _IDS_PER_CLASS)
