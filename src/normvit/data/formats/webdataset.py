"""WebDataset's KEY.jpg beside KEY.cls, in shards or loose. Labels in KEY.json are read as a table."""

import dataclasses

from normvit.data.class_lists import find_class_list
from normvit.data.collectors import ClassCollector, in_folder_order
from normvit.data.dataset import DataSet, Split
from normvit.data.files import Names, canonical, join
from normvit.data.query import Match, Query
from normvit.data.split_names import splits_of
from normvit.errors import NormvitError

MAX_LABEL_BYTES = 1 << 20


def matches(query: Query) -> list[Match]:
    shards = {} if query.file else query.inventory.folders
    counts = {folder: count for folder, one in shards.items() if one.image_count and (count := one.suffixes[".cls"])}
    evidence = f"{sum(counts.values()):,} .cls files beside images, in {len(counts):,} shards or folders"
    return [Match(evidence, Split, lambda: _read(query, list(counts)))] if counts else []


def _read(query: Query, folders: list[str]) -> DataSet:
    collector, faults, used = ClassCollector(query.source), [], Names()
    listed = find_class_list(query, folders, collector.notes)
    names = dict(zip(map(str, listed.values or range(len(listed.names))), listed.names, strict=True)) if listed else {}
    labels: dict[bytes, str] = {}
    for folder, split in splits_of(folders).items():
        images = {name.rpartition(".")[0]: name for name in query.inventory.folders[folder].images()}
        for name, content in query.source.read_each(folder, ".cls", MAX_LABEL_BYTES) if split else ():
            if content not in labels:
                labels[content] = canonical(query.text(join(folder, name), MAX_LABEL_BYTES, collector.notes))
            label, image = labels[content], images.get(name[:-4])
            if label in ("", "-1") or "\n" in label or (names and label.isdecimal() and label not in names):
                faults += [f"{query.source.path(join(folder, name))} holds {label[:40]!r}, which is no class."] * (
                    split != "test"
                )
            elif image and split:
                collector.add(split, join(folder, image), names.get(label, label))
                used.append(join(folder, name))
    if not collector.splits:
        raise NormvitError(
            f"No .cls file in {query.source.root} labels an image of its name. {' '.join(faults[:1])}".strip()
        )
    if listed:
        used.append(listed.file)
    dataset = collector.dataset("WebDataset", by_number=True)
    splits = {name: in_folder_order(split) for name, split in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits, faults=faults, label_files=used)
