"""Tiny data sets for detection and segmentation: red and green rectangles on a dark ground."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from samples import COLOURS, TINY

IDS = {"red": 3, "green": 17}
DENSE = TINY | {"model_args": {"dims": [8, 16, 16, 16], "depths": [1, 1, 1, 1]}, "img_size": 64, "batch_size": 4}


def scene(seed, size=(96, 72)):
    """The pixels, and each rectangle's name and x, y, width, height."""
    chance = np.random.default_rng(seed)
    pixels, objects = chance.integers(0, 40, (size[1], size[0], 3), np.uint8), []
    for half, name in enumerate(chance.permutation(list(IDS)).tolist()):
        width, height = chance.integers(26, 40, 2).tolist()
        x, y = half * size[0] // 2 + int(chance.integers(size[0] // 2 - width)), int(chance.integers(size[1] - height))
        pixels[y : y + height, x : x + width] = COLOURS[name]
        objects.append((name, [x, y, width, height]))
    return pixels, objects


def save(pixels, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_json(document, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(document))
    return Path(path)


def coco_document(folder, seeds, masks=True):
    images, annotations = [], []
    for seed in seeds:
        pixels, objects = scene(seed)
        save(pixels, Path(folder, f"scene{seed}.png"))
        images.append({"id": 500 + seed, "file_name": f"scene{seed}.png", "width": 96, "height": 72})
        for name, (x, y, w, h) in objects:
            entry = {"id": len(annotations) + 1, "image_id": 500 + seed, "category_id": IDS[name], "area": w * h}
            shape = {"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]]} if masks else {}
            annotations.append(entry | shape | {"bbox": [x, y, w, h], "iscrowd": 0})
    categories = [{"id": key, "name": name} for name, key in IDS.items()]
    return {"images": images, "annotations": annotations, "categories": categories}


def coco_folder(root, masks=True):
    for split, seeds in (("train", range(8)), ("val", range(20, 23))):
        write_json(coco_document(Path(root, split), seeds, masks), Path(root, f"annotations/instances_{split}.json"))
    return Path(root)


def mask_folders(root):
    """The ground is 0, and each rectangle has its id."""
    for split, seeds in (("train", range(8)), ("val", range(20, 23))):
        for seed in seeds:
            pixels, objects = scene(seed)
            mask = np.zeros(pixels.shape[:2], np.uint8)
            for name, (x, y, w, h) in objects:
                mask[y : y + h, x : x + w] = IDS[name]
            save(pixels, Path(root, "images", split, f"scene{seed}.png"))
            save(mask, Path(root, "masks", split, f"scene{seed}.png"))
    return Path(root)


def name_mask_values(root, ground, red, green):
    """A classes.txt has a line for every value."""
    names = {0: ground, IDS["red"]: red, IDS["green"]: green}
    Path(root, "classes.txt").write_text("".join(f"{names.get(value, f'unused{value}')}\n" for value in range(18)))
