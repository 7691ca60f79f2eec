"""Gives YOLO's class numbers their names, from data.yaml or from each folder's class list."""

from normvit.data.discovery.class_lists import distinct_names, nearest_class_lists, read_class_list
from normvit.data.discovery.scan import Scan
from normvit.data.labels.object_collector import ObjectCollector
from normvit.data.labels.split_names import split_in
from normvit.data.sources.names import parent_of


def class_names(
    scan: Scan, stated: dict[int, str], texts: dict[str, str], used: dict[str, set[int]], collector: ObjectCollector
) -> tuple[dict[str, dict[int, str]], list[str]]:
    """Return each labelled image's class names by number, and the class lists that were read.

    Args:
        scan: The files.
        stated: The names in data.yaml, which hold for every image. Without them, a folder's nearest list does.
        texts: Each image's label file.
        used: The class numbers in each image's label file.
        collector: Receives the classes, merged by name and in the order of the training split's list.
    """
    nearest = {} if stated else nearest_class_lists(scan, map(parent_of, [*texts.values(), *texts]))
    own = {image: nearest.get(parent_of(text)) or nearest.get(parent_of(image)) for image, text in texts.items()}
    files = sorted({file for file in own.values() if file}, key=lambda file: (split_in(file) != "train", file))
    numbers, first = {file: set[int]() for file in files or [""]}, next(iter(files), "")
    for image in texts:
        numbers[own[image] or first].update(used.get(image, ()))
    tables, classes = {}, collector.classes
    for file, seen in numbers.items():
        listed = read_class_list(scan, file, collector.notes, seen, has_heading=False) if file else None
        if not (names := listed.by_value() if listed else stated):
            collector.notes.append("no data.yaml or classes.txt names the classes, so they go by their numbers")
            names = {number: str(number) for number in seen}
        tables[file] = distinct_names(dict(sorted(names.items())))
        for number, name in tables[file].items():
            classes.setdefault(name, number if file == first else max(classes.values(), default=-1) + 1)
    return {image: tables[own[image] or first] for image in texts}, files
