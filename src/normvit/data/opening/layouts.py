"""Opens a data set from a folder, an archive or a label file, in whichever format it has."""

import contextlib
import dataclasses
import os
from collections import Counter
from pathlib import Path

from normvit.data.discovery.inventory import Inventory
from normvit.data.discovery.scan import NearMiss, Scan
from normvit.data.formats.tables import search
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.split_names import split_named
from normvit.data.masking.pairs import find_pairs
from normvit.data.opening import choice
from normvit.data.opening.hub_configs import check_one_config
from normvit.data.opening.scale import survey_pixels
from normvit.data.opening.skipped import skipped_folders
from normvit.data.opening.unused import folders_read, unused_files
from normvit.data.sources import ARCHIVES, LooseFiles, Mounted, Subfolder, is_archive, mount, open_archive
from normvit.data.sources.parquet import Parquet
from normvit_runtime.console import some_of, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import ReadOptions

_FAULTS_SHOWN = 5
_MAX_WRAPPERS = 3
# A repository of archives may have this many loose pictures for its README.
_FEW_IMAGES = 10
_YAML_SUFFIXES = (".yaml", ".yml")
_LABEL_SUFFIXES = (".json", *search.SUFFIXES, *_YAML_SUFFIXES)


def open_dataset(
    data: str | os.PathLike[str],
    ignore_index: int | None = None,
    *,
    labels: type[Split] | None = None,
    read_options: ReadOptions | None = None,
) -> DataSet:
    """Open a data set as `inspect_dataset` does, but print its notes and raise if its labels have faults."""
    return require_no_faults(inspect_dataset(data, ignore_index, labels=labels, read_options=read_options))


def require_no_faults(dataset: DataSet) -> DataSet:
    """Raise if a data set has faults. Otherwise print its notes as warnings, and return it."""
    if faults := dataset.faults:
        rest = len(faults) - _FAULTS_SHOWN
        more = [f"and {rest:,} more; `normvit check` lists them."] if rest > 0 else []
        raise NormvitError("\n".join(faults[:_FAULTS_SHOWN] + more))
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
    """Open a data set, and list whatever is wrong with its labels in `faults` instead of raising.

    Args:
        data: A folder, an archive or a label file.
        ignore_index: The mask value that is left out.
        labels: The kind of labels to read, where the files hold several.
        read_options: The user's options, and those that a run stored.
    """
    path, read_options = Path(data).expanduser(), (read_options or ReadOptions()).updated(ignore_index=ignore_index)
    read_options.check()
    if not os.path.exists(path):
        raise NormvitError(f"{path} does not exist. Give the folder that holds your images.")
    if path.is_dir():
        return _read_folder(Scan(Inventory(LooseFiles(path)), read_options, labels))
    if is_archive(path.name):
        return _read(Scan(Inventory(open_archive(path, read_options.encoding)), read_options, labels))
    if not path.name.lower().endswith(_LABEL_SUFFIXES):
        raise NormvitError(
            f"{path} is not a folder, a zip, tar or Parquet file, a table, COCO JSON or data.yaml. Unpack any other "
            "archive; save a workbook as CSV."
        )
    # The images of annotations/x.json lie beside that folder.
    root = path.absolute().parents[path.resolve().parent.name.lower().startswith("annot")]
    if path.suffix.lower() != ".json" and root == path.absolute().parent:
        root = path.parent
    file = path.absolute().relative_to(root.absolute()).as_posix()
    return _read(Scan(Inventory(LooseFiles(root)), read_options, labels, file))


def _read_folder(scan: Scan) -> DataSet:
    """Read a folder's loose files, or else its archives. An archive beside images is most often their origin."""
    archives = list(scan.inventory.ending_in(*ARCHIVES))
    if not archives or scan.inventory.image_count() > _FEW_IMAGES:
        return _read(scan)
    with contextlib.suppress(NormvitError):
        if len((loose := _read(scan)).classes) > 1 or loose.labels is not Split:
            return loose
    mounted = mount(scan.source, archives, scan.read_options.encoding)
    if scan.read_options.format != "folders":
        check_one_config(mounted)
    return _read(scan._replace(inventory=Inventory(mounted)))


def _read(scan: Scan, wrappers: int = 0) -> DataSet:
    """Read in the format that fits best, looking inside a folder that only wraps the data."""
    inner = _wrapper_folder(scan) if wrappers < _MAX_WRAPPERS else None
    has_labels = inner and any(name.lower().endswith(_LABEL_SUFFIXES) for name in scan.inventory.folders[""].others())
    found, misses = choice.candidates(scan) if has_labels or not inner else ([], [])
    if inner and not any(candidate.format not in ("folders", "masks") for candidate in found):
        is_loose = isinstance(scan.source, LooseFiles)
        source = LooseFiles(scan.source.root / inner) if is_loose else Subfolder(scan.source, inner)
        inventory = scan.inventory.inside(inner, source)
        try:
            dataset = _read(scan._replace(inventory=inventory), wrappers + 1)
        except NearMiss as miss:
            raise (misses[0] if misses else miss) from None
        dataset.notes.extend(f"left out: {miss}" for miss in misses)
        dataset.notes.extend(skipped_folders(dataset, scan.inventory, [""]))
        return dataset
    if not found:
        raise _no_format_error(scan, misses)
    return _completed(scan, choice.read_best(scan, found, misses))


def _wrapper_folder(scan: Scan) -> str | None:
    """Return the one subfolder that holds all the data, as unpacking an archive often leaves, or None."""
    if scan.file or len((top := scan.inventory.folders[""]).folders) != 1 or top.image_count:
        return None
    name, inner = top.folders[0], scan.inventory.folders.get(top.folders[0])
    is_shard = isinstance(scan.source, Mounted) and isinstance(scan.source.mounts.get(name), Parquet)
    return name if inner and inner.folders and not (inner.image_count or split_named(name) or is_shard) else None


def _no_format_error(scan: Scan, misses: list[NearMiss]) -> NormvitError:
    """Return the error that says what the data holds, and why no format fits it."""
    root, inventory, given = scan.name, scan.inventory, scan.read_options.format
    if scan.file:
        return misses[0] if misses else NormvitError(f"{root} is not in the format {given}.")
    if not inventory.image_count():
        nested = " An archive inside an archive is not opened." * any(inventory.ending_in(*ARCHIVES))
        return NormvitError(f"{root} holds no images. It should have a folder of images for each class.{nested}")
    others = sum((contents.suffixes for contents in inventory.folders.values()), Counter[str]())
    counts = "".join(f", {count:,} {suffix or 'other'} files" for suffix, count in others.most_common(4))
    folders = f" in {some_of(inventory.image_folders())}" if inventory.image_folders() else ""
    tried = f"--format {given} does not explain" if given else "No format explains"
    summary = f"{tried} {root}, which has {inventory.image_count():,} images{folders}{counts}."
    return NearMiss("\n".join([*map(str, misses), summary]))


def _completed(scan: Scan, dataset: DataSet) -> DataSet:
    """Add what every format needs: the name, the pixel scale and the unused files."""
    splits, read_options = list(dataset.splits.values()), dataset.read_options
    if read_options.group_column and all(split.groups is None for split in splits):
        raise NormvitError(
            f"--group-column needs a table, and {scan.name} is read as {dataset.layout}. Use --group-pattern."
        )
    if "" in dataset.classes:
        dataset.faults.append(f"A class of {scan.name} has an empty name. Name it.")
    decoding = read_options.decoding or survey_pixels(splits, dataset.notes)
    pairs = scan.inventory.findings.get(find_pairs)
    # A table or JSON file given as DATA may lie among unrelated files, so only its images' folders are counted.
    is_whole = not scan.file or scan.file.lower().endswith(_YAML_SUFFIXES)
    folders = scan.inventory.folders if is_whole else folders_read(dataset)
    unused, notes = unused_files(dataset, folders, pairs.every_mask if pairs else ())
    notes += skipped_folders(dataset, scan.inventory, folders) if is_whole else []
    return dataclasses.replace(
        dataset,
        splits={name: dataclasses.replace(split, decoding=decoding) for name, split in dataset.splits.items()},
        name=scan.name,
        notes=[*dataset.notes, *scan.source.notes, *notes * is_whole],
        read_options=read_options.updated(decoding=decoding),
        unused=unused,
    )
