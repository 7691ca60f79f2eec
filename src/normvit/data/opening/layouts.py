"""Opens a data set, wherever it is stored and in whichever format."""

import contextlib
import dataclasses
import os
from collections import Counter
from pathlib import Path

from normvit.data.discovery.inventory import Inventory
from normvit.data.discovery.scan import NearMiss, Scan
from normvit.data.formats import yolo_yaml
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.split_names import split_named
from normvit.data.masking.pairs import find_pairs
from normvit.data.opening import choice
from normvit.data.opening.scale import survey_pixels
from normvit.data.opening.unlabelled import open_unlabelled
from normvit.data.opening.unused import folders_read, unused_files
from normvit.data.sources import ARCHIVES, ImageSource, LooseFiles, Mounted, Subfolder, is_archive, mount, open_archive
from normvit.data.sources.parquet import Parquet
from normvit.data.tables import search
from normvit_runtime.console import some_of, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import ReadOptions

__all__ = ["fit_for_use", "inspect_dataset", "open_dataset", "open_unlabelled"]

_FAULTS_SHOWN = 5
_MOST_WRAPPERS = 3
# A repository of archives may have this many loose pictures for its README.
_FEW_IMAGES = 10
_LABEL_SUFFIXES = (".json", *search.SUFFIXES, *yolo_yaml.SUFFIXES)


def open_dataset(
    data: str | os.PathLike[str],
    ignore_index: int | None = None,
    *,
    labels: type[Split] | None = None,
    read_options: ReadOptions | None = None,
) -> DataSet:
    """As `inspect_dataset`, for use: the notes are shown, and a fault in the labels is an error."""
    return fit_for_use(inspect_dataset(data, ignore_index, labels=labels, read_options=read_options))


def fit_for_use(dataset: DataSet) -> DataSet:
    if faults := dataset.faults:
        rest = len(faults) - _FAULTS_SHOWN
        raise NormvitError(
            "\n".join(faults[:_FAULTS_SHOWN] + [f"and {rest:,} more; `normvit check` lists them."] * (rest > 0))
        )
    for note in dataset.notes:
        warn(note)
    return dataset


def inspect_dataset(
    data: str | os.PathLike[str],
    ignore_index: int | None = None,
    *,
    labels: type[Split] | None = None,
    read_options: ReadOptions | None = None,
) -> DataSet:
    """The data set, with whatever is wrong with its labels listed in `faults`.

    Args:
        data: A folder, an archive or a label file.
        ignore_index: The mask value that is left out.
        labels: The kind of labels to read, where the files hold several.
        reading: Options, and what a run's training data settled.
    """
    path, read_options = Path(data).expanduser(), (read_options or ReadOptions()).updated(ignore_index=ignore_index)
    read_options.check()
    if not os.path.exists(path):
        raise NormvitError(f"{path} does not exist. Give the folder that holds your images.")
    if path.is_dir():
        return _read_folder(Scan(Inventory(LooseFiles(path)), read_options, labels))
    if is_archive(path.name):
        return _read(Scan(Inventory(open_archive(path)), read_options, labels))
    if not path.name.lower().endswith(_LABEL_SUFFIXES):
        raise NormvitError(
            f"{path} is not a folder, a zip, tar or Parquet file, a table, COCO JSON or data.yaml. Unpack any other "
            "archive; save a workbook as CSV."
        )
    root = path.absolute().parents[path.resolve().parent.name.lower().startswith("annot")]
    if path.suffix.lower() != ".json" and root == path.absolute().parent:
        root = path.parent
    file = path.absolute().relative_to(root.absolute()).as_posix()
    return _read(Scan(Inventory(LooseFiles(root)), read_options, labels, file))


def _read_folder(scan: Scan) -> DataSet:
    """Loose images come first, since an archive beside them is most often what they were unpacked from."""
    archives = list(scan.inventory.ending_in(*ARCHIVES))
    if not archives or scan.inventory.image_count() > _FEW_IMAGES:
        return _read(scan)
    with contextlib.suppress(NormvitError):
        if len((loose := _read(scan)).classes) > 1 or loose.labels is not Split:
            return loose
    return _read(scan._replace(inventory=Inventory(mount(scan.source, archives))))


def _read(scan: Scan, wrappers: int = 0) -> DataSet:
    inner = _wrapped_in(scan) if wrappers < _MOST_WRAPPERS else None
    has_labels = inner and any(name.lower().endswith(_LABEL_SUFFIXES) for name in scan.inventory.folders[""].others())
    found, misses = choice.candidates(scan) if has_labels or not inner else ([], [])
    if inner and not any(candidate.format not in ("folders", "masks") for candidate in found):
        inventory = scan.inventory.inside(inner, _subfolder(scan.source, inner))
        try:
            dataset = _read(scan._replace(inventory=inventory), wrappers + 1)
        except NearMiss as miss:
            raise (misses[0] if misses else miss) from None
        dataset.notes.extend(f"left out: {miss}" for miss in misses)
        return dataset
    if not found:
        raise _unexplained(scan, misses)
    return _completed(scan, choice.read_best(scan, found, misses))


def _wrapped_in(scan: Scan) -> str | None:
    """Unpacking an archive often leaves the data inside one more folder."""
    if scan.file or len((top := scan.inventory.folders[""]).folders) != 1 or top.image_count:
        return None
    name, inner = top.folders[0], scan.inventory.folders.get(top.folders[0])
    is_shard = isinstance(scan.source, Mounted) and isinstance(scan.source.mounts.get(name), Parquet)
    return name if inner and inner.folders and not (inner.image_count or split_named(name) or is_shard) else None


def _subfolder(source: ImageSource, name: str) -> ImageSource:
    return LooseFiles(source.root / name) if isinstance(source, LooseFiles) else Subfolder(source, name)


def _unexplained(scan: Scan, misses: list[NearMiss]) -> NormvitError:
    root, inventory = scan.source.path(""), scan.inventory
    if scan.file:
        return (
            misses[0]
            if misses
            else NormvitError(f"{scan.source.path(scan.file)} is not in the format {scan.read_options.format}.")
        )
    if not inventory.image_count():
        nested = " An archive inside an archive is not opened." * any(inventory.ending_in(*ARCHIVES))
        return NormvitError(f"{root} holds no images. It should have a folder of images for each class.{nested}")
    others = sum((contents.suffixes for contents in inventory.folders.values()), Counter[str]())
    seen = [
        f"{inventory.image_count():,} images",
        *(f"{n:,} {suffix or 'other'} files" for suffix, n in others.most_common(4)),
    ]
    folders = f" in {some_of(inventory.image_folders())}" if inventory.image_folders() else ""
    tried = (
        f"--format {scan.read_options.format} does not explain" if scan.read_options.format else "No format explains"
    )
    return NearMiss(
        "\n".join(
            [*map(str, misses), f"{tried} {root}, which has {seen[0]}{folders}{''.join(f', {s}' for s in seen[1:])}."]
        )
    )


def _completed(scan: Scan, dataset: DataSet) -> DataSet:
    splits, read_options = list(dataset.splits.values()), dataset.read_options
    if read_options.group_column and all(split.groups is None for split in splits):
        raise NormvitError(
            f"--group-column needs a table, and {dataset.root} is read as {dataset.layout}. Use --group-pattern."
        )
    decoding = read_options.decoding or survey_pixels(splits, dataset.notes)
    pairs = scan.inventory.findings.get(find_pairs)
    # A table or JSON file may lie anywhere, among files that have nothing to do with it. data.yaml lies above its set.
    is_whole = not scan.file or scan.file.lower().endswith(yolo_yaml.SUFFIXES)
    folders = scan.inventory.folders if is_whole else folders_read(dataset)
    unused, notes = unused_files(dataset, folders, pairs.every_mask if pairs else ())
    return dataclasses.replace(
        dataset,
        splits={name: dataclasses.replace(split, decoding=decoding) for name, split in dataset.splits.items()},
        notes=dataset.notes + notes * is_whole,
        read_options=read_options.updated(decoding=decoding),
        unused=unused,
    )
