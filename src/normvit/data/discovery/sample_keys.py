"""Pairs WebDataset's label files with their images. A sample's key is its name up to the first dot."""

from normvit.data.discovery.scan import NearMiss, Scan
from normvit_runtime.console import some_of


def images_by_label_file(scan: Scan, folder: str, suffix: str, notes: list[str]) -> dict[str, str]:
    """Map the name of each of a folder's label files to the name of its image, and note those that have none."""
    contents, field = scan.inventory.folders[folder], f".{scan.read_options.path_column}"
    images = [name for name in contents.images() if name.endswith(field)] or contents.images()
    labels = [name for name in contents.others() if name.lower().endswith(suffix)]
    by_stem = {name.rpartition(".")[0]: name for name in images}
    found = {name: image for name in labels if (image := by_stem.get(name[: -len(suffix)]))}
    # Where cat.1.jpg has cat.1.json, the dots belong to the names, and the files are not WebDataset's samples.
    if len(found) < len(labels) and all(name.count(".") == 1 for name in found):
        by_key: dict[str, list[str]] = {}
        for image in images:
            by_key.setdefault(image.partition(".")[0], []).append(image)
        for name in labels:
            key = name.partition(".")[0]
            if len(own := [by_stem[key]] if key in by_stem else by_key.get(key, [])) > 1:
                raise NearMiss(
                    f"In {scan.source.path(folder)}, {name} could label {some_of(own)}. Choose one, as with "
                    f"--path-column {own[0].partition('.')[2]}."
                )
            if own:
                found[name] = own[0]
    if missing := [name for name in labels if name not in found]:
        notes.append(f"{len(missing):,} label files in {scan.source.path(folder)} have no image: {some_of(missing, 3)}")
    return found
