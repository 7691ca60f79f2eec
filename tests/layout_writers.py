"""Writes one labelled set in each of the formats, as their tools do."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from normvit.data.opening.layouts import open_dataset

WIDTH, HEIGHT = 40, 32


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def encoded(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(buffer, kind, **options)
    return buffer.getvalue()


def photo(seed, kind="PNG", size=(WIDTH, HEIGHT), **options):
    return encoded(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8), kind, **options)


def photos(root, *names):
    for name in names:
        write(Path(root, name), photo(list(name.encode()), "JPEG" if name.endswith(".jpg") else "PNG"))
    return Path(root)


def table(path, *rows):
    return write(path, "".join(",".join(map(str, row)) + "\n" for row in rows))


def shard(path, members, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", **options) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 0.5
            archive.addfile(member, io.BytesIO(content))
    return Path(path)


def zipped(folder):
    with zipfile.ZipFile(path := Path(f"{folder}.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for file in Path(folder).rglob("*"):
            archive.write(file, file.relative_to(Path(folder).parent))
    return path


def parquet(path, rows, features=None):
    import pyarrow.parquet

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    described = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows).replace_schema_metadata(described), path, 3)
    return Path(path)


def labels_of(data, **options):
    """Of a set of one class an image: each split's files and their classes."""
    dataset = open_dataset(data, **options)
    return {
        name: {split.files[i]: split.label_text(i, dataset.classes) for i in range(len(split))}
        for name, split in dataset.splits.items()
    }


# Each writer takes a folder and samples of (split, stem, image bytes, labels).


def class_folders(root, samples):
    for split, stem, image, label in samples:
        write(root / split / label / f"{stem}.png", image)


def _flat(root, samples, folder="{split}"):
    for split, stem, image, _ in samples:
        write(root / folder.format(split=split) / f"{stem}.png", image)


def _by_split(samples):
    return {split: [sample for sample in samples if sample[0] == split] for split in ("train", "val")}.items()


def _classes(samples):
    return sorted({one if isinstance(one, str) else one[0] for *_, own in samples for one in _as_list(own)})


def _as_list(labels):
    return [labels] if isinstance(labels, str) else labels


def id_table(root, samples):
    _flat(root, samples, "pictures")
    rows = [(stem, "|".join(_as_list(label)), int(split == "train")) for split, stem, _, label in samples]
    table(root / "labels.csv", ("id", "genre", "is_train"), *rows)


def one_hot(root, samples):
    _flat(root, samples)
    for split, own in _by_split(samples):
        rows = [(f"{stem}.png", *(int(c in _as_list(label)) for c in _classes(samples))) for _, stem, _, label in own]
        table(root / split / "_classes.csv", ("filename", *_classes(samples)), *rows)


def hub_lines(root, samples, record=lambda label: {"label": label}):
    _flat(root, samples)
    for split, own in _by_split(samples):
        lines = (json.dumps({"file_name": f"{stem}.png"} | record(label)) for _, stem, _, label in own)
        write(root / split / "metadata.jsonl", "\n".join(lines))


def cls_shards(root, samples):
    write(root / "classes.txt", "\n".join(classes := _classes(samples)))
    for split, own in _by_split(samples):
        for number in range(2):
            files = [((f"{s}.png", i), (f"{s}.cls", b"%d" % classes.index(c))) for _, s, i, c in own[number::2]]
            shard(root / f"{split}-{number:06}.tar", sum(files, ()))


def json_shards(root, samples):
    for split, own in _by_split(samples):
        files = [((f"{s}.png", i), (f"{s}.json", json.dumps({"label": label}).encode())) for _, s, i, label in own]
        shard(root / split / "0.tar", sum(files, ()))


def hub_parquet(root, samples):
    classes = _classes(samples)[::-1]
    for split, own in _by_split(samples):
        numbers = [classes.index(c) if isinstance(c, str) else list(map(classes.index, c)) for *_, c in own]
        rows = [
            {"image": {"bytes": i, "path": f"{s}.png"}, "label": n}
            for (_, s, i, _), n in zip(own, numbers, strict=True)
        ]
        feature = {"names": classes} if isinstance(own[0][3], str) else {"feature": {"names": classes}}
        parquet(root / f"data/{split}-00000-of-00001.parquet", rows[::-1], {"label": feature})


def labelme_flags(root, samples):
    _flat(root, samples)
    for split, stem, _, label in samples:
        flags = {name: name in _as_list(label) for name in _classes(samples)}
        write(root / split / f"{stem}.json", json.dumps({"flags": flags, "shapes": [], "imagePath": f"{stem}.png"}))


# Objects are (class, x1, y1, x2, y2).


def _ring(x1, y1, x2, y2):
    return [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]


def coco(root, samples):
    _flat(root, samples)
    categories = [{"id": 7 * n + 1, "name": name} for n, name in enumerate(_classes(samples))]
    for split, own in _by_split(samples):
        images = [{"id": stem, "file_name": f"{stem}.png", "width": WIDTH, "height": HEIGHT} for _, stem, *_ in own]
        objects = [
            {"image_id": stem, "category_id": 7 * _classes(samples).index(c) + 1, "bbox": [x, y, x2 - x, y2 - y]}
            for _, stem, _, boxes in own
            for c, x, y, x2, y2 in boxes
        ]
        document = {"images": images, "annotations": objects, "categories": categories}
        write(root / f"annotations/instances_{split}.json", json.dumps(document))


def yolo(root, samples, polygons=False):
    """Boxes as Ultralytics lays them out, polygons as Roboflow does."""
    place = "{split}/{kind}" if polygons else "{kind}/{split}"
    _flat(root, samples, place.replace("{kind}", "images"))
    classes = _classes(samples)[::-1]
    for split, stem, _, boxes in samples:
        lines = []
        for name, x1, y1, x2, y2 in boxes:
            points = _ring(x1, y1, x2, y2) if polygons else [((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1)]
            lines.append(" ".join([str(classes.index(name)), *(f"{x / WIDTH} {y / HEIGHT}" for x, y in points)]))
        write(root / place.format(split=split, kind="labels") / f"{stem}.txt", "\n".join(lines))
    names = str(classes) if polygons else "".join(f"\n  {n}: {name}" for n, name in enumerate(classes))
    paths = (
        "train: ../train/images\nval: ../val/images" if polygons else "path: /x\ntrain: images/train\nval: images/val"
    )
    write(root / "data.yaml", f"{paths}\nnames: {names}\n")


def yolo_polygons(root, samples):
    yolo(root, samples, polygons=True)


def voc_xml(boxes, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object><name>{name}</name><part><name>hand</name></part><bndbox><xmin>{x1 + 1}</xmin><xmax>{x2}</xmax>"
        f"<ymin>{y1 + 1}</ymin><ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2 in boxes
    )
    frame = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>stale.jpg</filename>{frame}{objects}</annotation>"


def _split_lists(folder, samples):
    for split, own in _by_split(samples):
        write(folder / f"{split}.txt", "\n".join(stem for _, stem, *_ in own))


def voc(root, samples):
    _flat(root, samples, "JPEGImages")
    _split_lists(root / "ImageSets/Main", samples)
    for _, stem, _, boxes in samples:
        write(root / f"Annotations/{stem}.xml", voc_xml(boxes))


def labelme(root, samples):
    _flat(root, samples)
    for split, stem, _, boxes in samples:
        shapes = [{"label": name, "points": _ring(*box), "shape_type": "polygon"} for name, *box in boxes]
        document = {"shapes": shapes, "imagePath": f"..\\x\\{stem}.png", "imageWidth": WIDTH, "imageHeight": HEIGHT}
        write(root / split / f"{stem}.json", json.dumps(document))


def box_table(root, samples):
    _flat(root, samples, "images")
    rows = [
        (f"{stem}.png", WIDTH, HEIGHT, *one, split) for split, stem, _, boxes in samples for one in boxes or [("",) * 5]
    ]
    table(root / "boxes.csv", ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "split"), *rows)


def _hub_objects(boxes):
    return {
        "objects": {"bbox": [[x, y, x2 - x, y2 - y] for _, x, y, x2, y2 in boxes], "category": [b[0] for b in boxes]}
    }


def hub_boxes(root, samples):
    hub_lines(root, samples, _hub_objects)


def parquet_boxes(root, samples):
    for split, own in _by_split(samples):
        parquet(
            root / f"{split}.parquet", [{"image": {"bytes": i, "path": None}} | _hub_objects(b) for *_, i, b in own]
        )


def drawn(boxes, value):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for number, (name, x1, y1, x2, y2) in enumerate(boxes, 1):
        mask[y1:y2, x1:x2] = value(number, name)
    return mask


def _class_masks(samples):
    classes = ["background", *_classes(samples)]
    return classes, [(*sample[:3], drawn(sample[3], lambda _, name: classes.index(name))) for sample in samples]


def voc_masks(root, samples):
    _flat(root, samples, "JPEGImages")
    _split_lists(root / "ImageSets/Segmentation", samples)
    classes, masked = _class_masks(samples)
    write(root / "labels.txt", "\n".join(["__ignore__", *classes]))
    for (_, stem, _, mask), (*_, boxes) in zip(masked, samples, strict=True):
        write(root / f"SegmentationClass/{stem}.png", encoded(mask))
        write(root / f"SegmentationObject/{stem}.png", encoded(drawn(boxes, lambda number, _: number)))


def masks_beside(root, samples):
    _flat(root, samples)
    classes, masked = _class_masks(samples)
    table(root / "train/_classes.csv", ("Pixel Value", " Class"), *enumerate(classes))
    for split, stem, _, mask in masked:
        write(root / split / f"{stem}_mask.png", encoded(mask))


def colour_masks(root, samples):
    _flat(root, samples)
    classes, masked = _class_masks(samples)
    colours = np.array([(0, 0, 0), (200, 0, 64), (0, 128, 255), (250, 250, 0)], np.uint8)
    table(root / "class_dict.csv", ("name", *"rgb"), *((name, *c) for name, c in zip(classes, colours, strict=False)))
    for split, stem, _, mask in masked:
        write(root / f"{split}_labels/{stem}_L.png", encoded(colours[mask]))


def mask_shards(root, samples):
    classes, masked = _class_masks(samples)
    write(root / "classes.txt", "\n".join(["class", *classes]))
    for split, own in _by_split(masked):
        shard(root / f"{split}-0.tar", sum((((f"{s}.png", i), (f"{s}.seg.png", encoded(m))) for _, s, i, m in own), ()))


def parquet_masks(root, samples):
    classes, masked = _class_masks(samples)
    write(root / "classes.txt", "\n".join(classes))
    for split, own in _by_split(masked):
        rows = [{"image": {"bytes": i, "path": None}, "label": {"bytes": encoded(m), "path": None}} for *_, i, m in own]
        parquet(root / f"{split}.parquet", rows)
