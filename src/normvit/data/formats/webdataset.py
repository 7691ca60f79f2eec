"""WebDataset's KEY.jpg beside KEY.cls, in shards or loose. Labels in KEY.json are read as a table."""

import dataclasses

from normvit.data.discovery.class_lists import find_class_list
from normvit.data.discovery.scan import Match, Scan
from normvit.data.labels.collectors import ClassCollector, in_folder_order
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.split_names import splits_of
from normvit.data.sources.names import Names, join
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical

MAX_LABEL_BYTES = 1 << 20


def matches(scan: Scan) -> list[Match]:
    shards = {} if scan.file else scan.inventory.folders
    counts = {folder: count for folder, one in shards.items() if one.image_count and (count := one.suffixes[".cls"])}
    evidence = f"{sum(counts.values()):,} .cls files beside images, in {len(counts):,} shards or folders"
    return [Match(evidence, Split, lambda: _read(scan, list(counts)))] if counts else []


def _read(scan: Scan, folders: list[str]) -> DataSet:
    collector, faults, used = ClassCollector(scan.source), [], Names()
    listed = find_class_list(scan, folders, collector.notes)
    names = dict(zip(map(str, listed.values or range(len(listed.names))), listed.names, strict=True)) if listed else {}
    labels: dict[bytes, str] = {}
    for folder, split in splits_of(folders).items():
        images = {name.rpartition(".")[0]: name for name in scan.inventory.folders[folder].images()}
        for name, content in scan.source.read_each(folder, ".cls", MAX_LABEL_BYTES) if split else ():
            if content not in labels:
                labels[content] = canonical(scan.text(join(folder, name), MAX_LABEL_BYTES, collector.notes))
            label, image = labels[content], images.get(name[:-4])
            if label in ("", "-1") or "\n" in label or (names and label.isdecimal() and label not in names):
                faults += [f"{scan.source.path(join(folder, name))} holds {label[:40]!r}, which is no class."] * (
                    split != "test"
                )
            elif image and split:
                collector.add(split, join(folder, image), names.get(label, label))
                used.append(join(folder, name))
    if not collector.splits:
        raise NormvitError(
            f"No .cls file in {scan.source.root} labels an image of its name. {' '.join(faults[:1])}".strip()
        )
    if listed:
        used.append(listed.file)
    dataset = collector.dataset("WebDataset", by_number=True)
    splits = {name: in_folder_order(split) for name, split in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits, faults=faults, label_files=used)
