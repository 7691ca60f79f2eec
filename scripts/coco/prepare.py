"""Writes the data sets of the bundled detector: python scripts/coco/prepare.py CLONES OUT

docs/bundled-detector.md says what each of them is for.
"""

import hashlib
import io
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image
from sources import FULL_SIZE, MINI, RESERVED, SQUASHED, TINY, Clones, Photo

_SCORE, _CHOICE, _PEOPLE_TRAIN, _PEOPLE_VAL = 500, 300, 150, 100
# The photos that a stage scores after each epoch. They only show its progress.
_WATCHED = 40
# Training photos are stored at this long side, so that all of them fit in memory.
_SIDE = 320
_PERSON = 1


def main(clones: Clones, out: Path) -> None:
    categories = clones.documents(TINY, "annotations/instances_val2017.json")[0]["categories"]
    ids = [category["id"] for category in categories]
    full_size, mini = clones.with_boxes(FULL_SIZE, ids), clones.with_masks(MINI)
    # This file has the outline of the person in each photo that shows only one.
    for person in clones.documents(FULL_SIZE, "annotations/instances_val2017.json")[0]["annotations"]:
        (box,) = _people(full_size[person["image_id"]])
        box["segmentation"] = person["segmentation"]
    photos = clones.with_boxes(SQUASHED, ids) | full_size | clones.with_masks(TINY) | mini
    for key in clones.photos(RESERVED):
        photos.pop(key, None)
    # The bundled backbone was distilled on these, so they cannot score.
    seen = clones.photos(MINI).keys() | clones.photos(SQUASHED).keys()
    unseen = sorted(photos.keys() - seen, key=lambda key: hashlib.sha256(str(key).encode()).digest())

    def take(keys: Iterable[int], count: int) -> dict[int, Photo]:
        return {key: photos.pop(key) for key in list(keys)[:count]}

    score = take((key for key in unseen if key in full_size), _SCORE)
    choice = take((key for key in unseen if key in full_size and key in photos), _CHOICE)
    for split, count in (("val", _PEOPLE_VAL), ("train", _PEOPLE_TRAIN)):
        people = take((key for key in unseen if key in photos and _are_outlined(_people(photos[key]))), count)
        people = {key: photo._replace(objects=_people(photo)) for key, photo in people.items()}
        _write(out / "people", split, people, categories[:1])
    _write(out / "score", "val", {key: full_size[key] for key in score}, categories, masks=False)
    _write(out / "choice", "val", {key: full_size[key] for key in choice}, categories, masks=False)
    _write(out / "pretraining", "val", {key: _shrunk(choice[key]) for key in list(choice)[:_WATCHED]}, categories)
    _write(out / "pretraining", "train", {key: _shrunk(photos[key]) for key in sorted(photos)}, categories)


def _people(photo: Photo) -> list[dict[str, Any]]:
    return [one for one in photo.objects if one["category_id"] == _PERSON]


def _are_outlined(objects: list[dict[str, Any]]) -> bool:
    return bool(objects) and all("segmentation" in one for one in objects)


def _shrunk(photo: Photo) -> Photo:
    """Return a photo in its original proportions, with a long side of `_SIDE`."""
    scale, file, objects = _SIDE / max(photo.size), io.BytesIO(), []
    width, height = (round(side * scale) for side in photo.size)
    image = Image.open(io.BytesIO(photo.content)).convert("RGB")
    image.resize((width, height), Image.Resampling.BICUBIC).save(file, "JPEG", quality=95)
    for one in photo.objects:
        polygons = [[round(x * scale, 2) for x in polygon] for polygon in one.get("segmentation", [])]
        # An empty mask teaches nothing, so such an object teaches only its box.
        mask = polygons or {"size": [height, width], "counts": [height * width]}
        objects.append(one | {"bbox": [x * scale for x in one["bbox"]], "segmentation": mask})
    return Photo(file.getvalue(), (width, height), objects)


def _write(folder: Path, split: str, photos: dict[int, Photo], categories: list[Any], masks: bool = True) -> None:
    """Write one split of a data set in COCO's layout."""
    (folder / split).mkdir(parents=True)
    (folder / "annotations").mkdir(exist_ok=True)
    images, annotations = [], []
    for key, (content, (width, height), objects) in photos.items():
        (folder / split / f"{key:012}.jpg").write_bytes(content)
        images.append({"id": key, "file_name": f"{key:012}.jpg", "width": width, "height": height})
        for one in objects:
            fields = {"category_id": one["category_id"], "bbox": [round(x, 2) for x in one["bbox"]]}
            fields |= {"segmentation": one["segmentation"]} if masks else {}
            annotations.append({"id": len(annotations) + 1, "image_id": key, "iscrowd": 0} | fields)
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(document))
    outlined = sum(isinstance(one.get("segmentation"), list) for one in annotations)
    print(f"{folder.name}/{split}: {len(images):,} photos, {len(annotations):,} boxes, {outlined:,} masks")


if __name__ == "__main__":
    main(Clones(Path(sys.argv[1])), Path(sys.argv[2]))
