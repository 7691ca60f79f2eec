"""Writes a detector's predictions as a COCO result file."""

import json
import os
from pathlib import Path
from typing import Any

from normvit_runtime.card import Card
from normvit_runtime.console import some_of, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import read_json
from normvit_runtime.files.listing import canonical
from normvit_runtime.files.outputs import OutputFile
from normvit_runtime.inputs.feed import Feed, Input
from normvit_runtime.tasks.prediction import Prediction


class CocoResults:
    """A result file with the image and category ids of `annotations`, or else file stems and the model's own ids."""

    def __init__(self, path: Path, annotations: Path | None, feed: Feed, card: Card) -> None:
        self.file, self.annotations, self.rows = OutputFile(path), annotations, list[dict[str, Any]]()
        # Each base name's full names and image ids, and each of the model's category ids as it is written.
        self.images, self.categories = dict[str, list[tuple[str, Any]]](), {key: key for key in card.ids}
        if annotations is None:
            warn("the COCO results take each file's stem for its image id; --image-ids FILE takes a data set's own")
            return
        try:
            document = read_json(annotations)
            for image in document["images"]:
                file = image.get("file_name") or image.get("filename") or image.get("path") or image["coco_url"]
                file = file.strip().replace("\\", "/")
                self.images.setdefault(canonical(os.path.basename(file)), []).append((file, image["id"]))
            if document.get("categories"):
                self.categories = _match_categories(document, card, annotations)
        except (KeyError, TypeError, AttributeError):
            raise NormvitError(
                f"{annotations} is not COCO JSON, in which each image has an id and a file_name, and each category an "
                "id and a name."
            ) from None
        for entry in feed.known:
            self._image_id(entry)

    def _image_id(self, entry: Input) -> Any:
        if self.annotations is None:
            stem = os.path.basename(entry.own_stem)
            return int(stem) if stem.isascii() and stem.isdigit() else stem
        path = Path(entry.path or entry.stem)
        found = self.images.get(canonical(path.name), [])
        if len(found) > 1:
            found = [(file, key) for file, key in found if path.absolute().as_posix().endswith(f"/{file}")]
        if len(found) != 1:
            raise NormvitError(f"{self.annotations} does not list {path} just once, so it has no id. Leave it out.")
        return found[0][1]

    def add(self, entry: Input, prediction: Prediction) -> None:
        image_id = self._image_id(entry)
        for row in prediction.coco_results():
            if row["category_id"] in self.categories:
                self.rows.append({"image_id": image_id} | row | {"category_id": self.categories[row["category_id"]]})

    def close(self) -> None:
        self.file.write(json.dumps(self.rows).encode())


def _match_categories(document: dict[str, Any], card: Card, path: Path) -> dict[int, Any]:
    """Map the model's category ids to those that have the same names in an annotation file."""
    used = {annotation.get("category_id") for annotation in document.get("annotations") or ()}
    # Roboflow repeats a name as an unused parent category, so the one with objects comes last and wins.
    listed = sorted(document["categories"], key=lambda category: category["id"] in used)
    exact = {canonical(str(category["name"])): category["id"] for category in listed}
    any_case = {name.casefold(): key for name, key in exact.items() if name not in card.classes}
    keys = [exact.get(name, any_case.get(name.casefold())) for name in map(canonical, card.classes)]
    missing = [name for name, key in zip(card.classes, keys, strict=True) if key is None]
    if len(missing) == len(keys):
        raise NormvitError(
            f"{path} has the categories {some_of(list(exact))}, and the model's classes are {some_of(missing)}. They "
            "are matched by name, so rename the file's categories."
        )
    if missing:
        warn(f"the COCO results leave out {some_of(missing)}, as {path} has no such category")
    return {own: key for own, key in zip(card.ids, keys, strict=True) if key is not None}
