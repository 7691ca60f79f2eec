"""One random set, written in every format of its kind of labels, reads back the same."""

import io

import layout_writers as writers
import numpy as np
import pytest
from layout_writers import drawn, photo, zipped
from PIL import Image
from pycocotools import mask as rle

from normvit.data.labels.dataset import Split
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.tags import TagSplit
from normvit.data.opening.layouts import open_dataset

# YAML would read the first as false, and a spreadsheet the second as 7.
NAMES = ["no", "007", "café au lait"]
TABLES = ["id_table", "one_hot", "hub_lines", "json_shards", "hub_parquet", "labelme_flags"]
OUTLINES = ["yolo_polygons", "labelme", "voc_masks"]
SEEDS = pytest.mark.parametrize("seed", range(2))


def random_set(seed, labels):
    chance = np.random.default_rng(seed)
    splits = ["train"] * int(chance.integers(5, 8)) + ["val"] * 3
    return [
        (split, f"{chance.integers(10**6)}x", photo((seed, n)), labels(chance, n)) for n, split in enumerate(splits)
    ]


def boxes(chance, n):
    """Side by side, so that masks can hold them too. The second image shows nothing."""
    corners = [(13 * i + chance.integers(3), chance.integers(12)) for i in range(0 if n == 1 else 3 if n == 0 else 2)]
    sizes = [(int(x), int(y), int(x + chance.integers(5, 11)), int(y + chance.integers(5, 20))) for x, y in corners]
    return [(NAMES[(n + i) % 3], *box) for i, box in enumerate(sizes)]


def readings(root, writer, samples, labels, spell):
    """From the folder and, unless it holds archives, from a zip of it: each image's split and labels, by its pixels."""
    getattr(writers, writer)(root, samples)
    for data in [root] + [zipped(root)] * ("shards" not in writer and "parquet" not in writer):
        dataset = open_dataset(data, labels=labels)
        read = ((name, *split.read(i, None)) for name, split in dataset.splits.items() for i in range(len(split)))
        yield {image.tobytes(): (name, spell(target, dataset.classes)) for name, image, target in read}


def expected(samples, spell):
    return {Image.open(io.BytesIO(image)).tobytes(): (split, spell(labels)) for split, _, image, labels in samples}


@SEEDS
@pytest.mark.parametrize("writer", ["class_folders", "cls_shards", *TABLES])
def test_one_class_an_image(tmp_path, writer, seed):
    samples = random_set(seed, lambda chance, n: NAMES[n if n < 3 else chance.integers(3)])
    for found in readings(tmp_path / "set", writer, samples, None, lambda target, classes: classes[target]):
        assert found == expected(samples, str)


@SEEDS
@pytest.mark.parametrize("writer", TABLES)
def test_several_labels_an_image(tmp_path, writer, seed):
    samples = random_set(seed, lambda chance, n: [name for name in NAMES if n == 0 or chance.random() < 0.5])
    for found in readings(tmp_path / "set", writer, samples, None, lambda t, classes: {*np.array(classes)[t > 0]}):
        assert found == expected(samples, set)


@SEEDS
@pytest.mark.parametrize("writer", ["coco", "yolo", "voc", "box_table", "hub_boxes", "parquet_boxes", *OUTLINES])
def test_objects(tmp_path, writer, seed):
    def spell(objects, classes):
        found = [(classes[i], *box) for i, box in zip(objects.labels, objects.boxes.round(3).tolist(), strict=True)]
        assert len(objects.masks or ()) == len(found) * (writer in OUTLINES)
        for mask, (name, *box) in zip(objects.masks or (), found, strict=False):
            assert (rle.decode(mask) == drawn([(name, *map(int, box))], lambda *_: 1)).all()
        return found

    samples = random_set(seed, boxes)
    for found in readings(tmp_path / "set", writer, samples, ObjectSplit if writer == "voc_masks" else None, spell):
        assert found == expected(samples, list)


@SEEDS
@pytest.mark.parametrize("writer", ["masks_beside", "colour_masks", "mask_shards", "parquet_masks", *OUTLINES])
def test_a_class_for_each_pixel(tmp_path, writer, seed):
    samples, names = random_set(seed, boxes), np.array(["background", *NAMES])
    wanted = expected(samples, lambda own: names[drawn(own, lambda _, name: NAMES.index(name) + 1)].tolist())
    labels = MaskSplit if writer in OUTLINES[:2] else None
    for found in readings(tmp_path / "set", writer, samples, labels, lambda t, classes: np.array(classes)[t].tolist()):
        assert found == wanted


def test_every_storage_gives_the_images_in_one_order(tmp_path):
    """Batches are a function of the seed and this order, so training ends with the same bits."""
    samples, orders = random_set(0, lambda chance, n: NAMES[n % 3]), []
    for writer in ("class_folders", "cls_shards", "json_shards", "hub_parquet"):
        getattr(writers, writer)(tmp_path / writer, samples)
    for data in [*tmp_path.iterdir(), zipped(tmp_path / "class_folders")]:
        dataset = open_dataset(data)
        train = dataset.splits["train"]
        orders.append((dataset.classes, train.targets.tolist(), [train.image(i).tobytes() for i in range(len(train))]))
        assert dataset.labels is Split and open_dataset(data, labels=TagSplit).labels is TagSplit
    assert all(order == orders[0] for order in orders) and len(orders) == 5


def test_bccd_as_published_has_the_boxes_of_its_coco_copy(real_data):
    def objects(dataset, split):
        entries = zip(dataset.splits[split].files, dataset.splits[split].targets, strict=True)
        return {f.rpartition("/")[2]: (e.boxes.tolist(), [dataset.classes[i] for i in e.labels]) for f, e in entries}

    voc, coco = open_dataset(real_data("bccd-voc") / "BCCD"), open_dataset(real_data("bccd"))
    assert all(objects(voc, split) == objects(coco, split) for split in ("train", "val"))
