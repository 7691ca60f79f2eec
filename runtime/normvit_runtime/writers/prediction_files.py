"""The files that predictions are written to: masks and overlays, and COCO results."""

import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from normvit_runtime.console import warn
from normvit_runtime.drawing.files import save
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic
from normvit_runtime.files.content import read_json
from normvit_runtime.files.listing import canonical
from normvit_runtime.images.pixels import Decoding
from normvit_runtime.inputs import read_input
from normvit_runtime.tasks.prediction import Prediction

_MARKER = ".normvit-predictions"
_LONGEST_JPEG_SIDE = 65_000


def fresh_folder(stem: str) -> Path:
    """The first of stem, stem-2, stem-3 and so on that does not exist."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return Path(next(name for name in names if not os.path.lexists(name)))


def distinct_stems(items: Sequence[Any]) -> list[str]:
    """A relative name for each input, without suffix: its path below the folder that holds them all."""
    paths = [os.path.abspath(item) for item in items if isinstance(item, str)]
    root, stems, taken = os.path.commonpath([os.path.dirname(path) for path in paths] or ["."]), [], set()
    for index, item in enumerate(items):
        name = os.path.relpath(item, root) if isinstance(item, str) else f"image-{index}"
        choices = itertools.chain([os.path.splitext(name)[0], name], (f"{name}-{n}" for n in itertools.count(2)))
        stems.append(next(choice for choice in choices if choice.casefold() not in taken))
        taken.add(stems[-1].casefold())
    return stems


def claim_folder(folder: Path, names: Sequence[str]) -> None:
    """Pictures replace earlier ones of ours, and nothing else."""
    for name in () if (folder / _MARKER).exists() else names:
        if os.path.lexists(folder / name):
            raise NormvitError(f"{folder / name} was not written by normvit, and is left alone. Give another --out.")
    atomic.write_bytes(folder / _MARKER, b"")


class PictureFolder:
    def __init__(self, folder: Path, items: Sequence[Any], decoding: Decoding) -> None:
        self.folder, self.items, self.stems, self.decoding = folder, items, distinct_stems(items), decoding
        claim_folder(folder, ("masks", "overlays"))

    def write(self, index: int, prediction: Prediction) -> dict[str, str]:
        """The paths written, by name."""
        stem, drawn = self.stems[index], prediction.drawn(read_input(self.items[index], None, self.decoding))
        suffix = "jpg" if max(drawn.size) <= _LONGEST_JPEG_SIDE else "png"
        written = {"overlay": save(drawn, self.folder / "overlays" / f"{stem}.{suffix}")}
        for name, image in prediction.images().items():
            written[name] = save(image, self.folder / f"{name}s" / f"{stem}.png")
        return written


class CocoResults:
    """Image ids come from an annotation file. Without one, a file's stem is its id, as in COCO itself."""

    def __init__(self, path: Path, annotations: Path | None, items: Sequence[Any]) -> None:
        if path.is_file() and path.read_bytes()[:64].lstrip()[:1] not in (b"", b"["):
            raise NormvitError(f"{path} is not a COCO result file, and is left alone. Give --coco a new name.")
        self.path, self.rows = path, list[dict[str, Any]]()
        if annotations is None:
            stems = [os.path.basename(stem) for stem in distinct_stems(items)]
            self.ids: list[Any] = [int(stem) if stem.isascii() and stem.isdigit() else stem for stem in stems]
            warn("the COCO results take each file's stem for its image id; --image-ids FILE takes a data set's own")
        else:
            self.ids = _listed_ids(annotations, items)

    def add(self, index: int, prediction: Prediction) -> None:
        self.rows += [{"image_id": self.ids[index]} | entry for entry in prediction.coco_results()]

    def close(self) -> None:
        atomic.write_bytes(self.path, json.dumps(self.rows).encode())


def _listed_ids(annotations: Path, items: Sequence[Any]) -> list[Any]:
    by_name: dict[str, list[tuple[str, Any]]] = {}
    try:
        for image in read_json(annotations)["images"]:
            file = image.get("file_name") or image.get("filename") or image.get("path") or image["coco_url"]
            file = file.strip().replace("\\", "/")
            by_name.setdefault(canonical(os.path.basename(file)), []).append((file, image["id"]))
    except (KeyError, TypeError, AttributeError):
        raise NormvitError(
            f"{annotations} is not COCO JSON, in which each of `images` has an id and a file_name."
        ) from None
    ids = []
    for item in items:
        found = by_name.get(canonical(os.path.basename(item)), []) if isinstance(item, str) else []
        if len(found) > 1:
            found = [(file, key) for file, key in found if Path(item).absolute().as_posix().endswith(f"/{file}")]
        if len(found) != 1:
            raise NormvitError(f"{annotations} does not list {item} just once, so it has no image id. Leave it out.")
        ids.append(found[0][1])
    return ids
