"""Lists the images of each split that a data.yaml names."""

import posixpath
from itertools import takewhile

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.pairing import in_different_splits
from normvit.data.discovery.scan import Scan
from normvit.data.discovery.split_lists import MAX_LIST_BYTES
from normvit.data.formats.yolo.config import Config
from normvit.data.formats.yolo.paths import is_outside, resolve_entries, source_name
from normvit.data.labels.split_names import is_container, split_in
from normvit.data.sources.names import parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image


def listed_splits(scan: Scan, config: Config, labels: list[str], notes: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return each image's split, and the list files that were read. Both are empty if the folders must decide.

    `labels` are the label files under the data's folder, which must not be read in place of another data set's.
    """
    path, members, lists = scan.source.path(config.file), dict[str, list[str]](), []
    for (split, entry), place in zip(config.entries, resolve_entries(scan, config), strict=True):
        if place is not None and scan.source.is_file(place):
            lists.append(place)
            members.setdefault(split, []).extend(_read_list(scan, place, notes))
        elif place is not None:
            files = scan.inventory if place in scan.inventory.folders else scan.source
            members.setdefault(split, []).extend(files.images(place))
        elif sum(other == split for other, _ in config.entries) > 1:
            raise NormvitError(f"{path} puts part of {split} in {entry}, where there are no images. Correct it.")
        else:
            notes.append(f"{path} puts {split} in {entry}, where there are no images")
    entries = dict(config.entries)
    main = "train" if "train" in entries else next(iter(entries), "")
    if main and not members.get(main):
        beside = f"{parent_of(config.file)}/"
        if labels and not any(_is_in_named_folder(file.removeprefix(beside)) for file in labels):
            return {}, []
        where = posixpath.join(config.path, entries[main])
        raise NormvitError(f"{path} puts {main} in {where}, where there are no images. Correct path or {main}.")
    if labels and not scan.file and main and all(map(is_outside, members[main])):
        raise NormvitError(
            f"{scan.source.root} holds YOLO labels, but {config.file} names images elsewhere: {members[main][0]}. "
            f"Give {path} as DATA to read those, or correct its paths to read these."
        )
    splits: dict[str, str] = {}
    for split in ("train", "val", "test"):
        if shared := sum(splits.setdefault(image, split) != split for image in members.get(split, ())):
            notes.append(f"{shared:,} images of the {split} split are in an earlier split too, and count only there")
    return splits, lists


def _is_in_named_folder(label: str) -> bool:
    """Return whether a label file is under a folder such as birds/, not data/, and so may be another data set's."""
    above = takewhile(lambda part: part.lower() != "labels" and not split_in(part), label.split("/")[:-1])
    return not all(map(is_container, above))


def _is_elsewhere(image: str, line: str) -> bool:
    """Return whether an image's split or folder contradicts the path that a line of an image list gives for it."""
    named = {posixpath.basename(parent_of(path)).lower() for path in (image, line)} - {"", "."}
    return in_different_splits(parent_of(image), parent_of(line)) or sum(not is_container(one) for one in named) > 1


def _read_list(scan: Scan, file: str, notes: list[str]) -> list[str]:
    """Return the images that a list file names. Missing ones stay in, to be counted like any unreadable image."""
    images, missing, path = [], [], scan.source.path(file)
    for line in filter(is_image, map(str.strip, scan.text(file, MAX_LIST_BYTES).replace("\\", "/").splitlines())):
        fitting = [name := source_name(scan, posixpath.join(parent_of(file), line))]
        if not scan.source.is_file(name) and is_outside(file):
            # A list from another machine: its images are looked for under the list's own folder.
            moved = (posixpath.join(parent_of(file), line.split("/", cut)[-1]) for cut in range(1, line.count("/") + 1))
            fitting = [*filter(scan.source.is_file, moved)][:1]
        elif not scan.source.is_file(name):
            fitting = Finder.of(scan.inventory).matches(line, parent_of(file), anywhere=True)
        fitting = [one for one in fitting if one == name or not _is_elsewhere(one, line)]
        if len(fitting) > 1:
            raise NormvitError(f"{line} in {path} could be {some_of(fitting, 3)}. Give its folder in the list.")
        missing += [] if fitting else [line]
        images += fitting or [name]
    if missing:
        notes.append(f"{len(missing):,} images of {path} do not exist and will be skipped: {some_of(missing, 3)}")
    return images if len(missing) < len(images) else []
