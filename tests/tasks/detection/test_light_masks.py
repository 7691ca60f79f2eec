import numpy as np
from pycocotools import mask as rle
from scenes import DENSE, save, write_json

import normvit


def write_triangles(root, split, seeds):
    """Two triangles in each image, which point any of four ways. A mask that fills the box has an IoU of about 0.5."""
    images, annotations = [], []
    for seed in seeds:
        chance = np.random.default_rng(seed)
        pixels = chance.integers(0, 40, (32, 64, 3), np.uint8)
        for left in (0, 32):
            side, mask = int(chance.integers(22, 30)), np.zeros((32, 64), np.uint8, order="F")
            x, y = left + int(chance.integers(32 - side)), int(chance.integers(32 - side))
            mask[y : y + side, x : x + side] = np.rot90(np.tri(side), chance.integers(4))
            pixels[mask > 0] = 220
            shape = {"size": [32, 64], "counts": rle.encode(mask)["counts"].decode()}
            entry = {"id": len(annotations) + 1, "image_id": seed, "category_id": 1, "iscrowd": 0}
            annotations.append(entry | {"bbox": [x, y, side, side], "segmentation": shape})
        save(pixels, root / split / f"{seed}.png")
        images.append({"id": seed, "file_name": f"{seed}.png", "width": 64, "height": 32})
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "triangle"}]}
    write_json(document, root / f"annotations/instances_{split}.json")


def test_masks_learn_shapes_that_do_not_fill_their_boxes(tmp_path):
    write_triangles(tmp_path / "data", "train", range(120))
    write_triangles(tmp_path / "data", "val", range(200, 210))
    scores = normvit.train(tmp_path / "data", tmp_path / "run", **DENSE | {"head": "light", "epochs": 7, "lr": 0.005})
    assert scores["mask_ap75"] > 0.7
