"""Small drawn data sets whose labels a mirror, a crop, a change of colour or a low resolution destroys."""

import json

import numpy as np
from PIL import Image, ImageDraw


def ground(random, size, low=60, high=200):
    return Image.fromarray(random.randint(low, high, (5, 5, 3)).astype(np.uint8)).resize(size, Image.BICUBIC)


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def classes(root, draw, counts=(20, 20), val=1):
    random = np.random.RandomState(0)
    for label, count in enumerate(counts):
        for index in range(val + count):
            save(draw(random, label), root / ("val" if index < val else "train") / f"c{label}" / f"{index}.bmp")
    return root


def boxes(root, draw, count=16):
    """`draw` gives an image, and each object's class and x, y, width, height."""
    random = np.random.RandomState(0)
    for split, length in (("train", count), ("val", 1)):
        document = {"images": [], "annotations": [], "categories": [{"id": 0, "name": "a"}, {"id": 1, "name": "b"}]}
        for index in range(length):
            image, objects = draw(random)
            save(image, root / split / f"{index}.bmp")
            document["images"].append(
                {"id": index, "file_name": f"{index}.bmp", "width": image.width, "height": image.height}
            )
            for label, box in objects:
                number = len(document["annotations"]) + 1
                document["annotations"].append({"id": number, "image_id": index, "category_id": label, "bbox": box})
        (root / split / "_annotations.coco.json").write_text(json.dumps(document))
    return root


def masks(root, draw, count=16):
    """As `boxes`, with each box filled in a mask."""
    random = np.random.RandomState(0)
    for index in range(count + 1):
        (image, objects), split = draw(random), "train" if index else "val"
        mask = Image.new("L", image.size)
        for label, (x, y, width, height) in objects:
            mask.paste(label + 1, (x, y, x + width, y + height))
        save(image, root / "images" / split / f"{index}.png")
        save(mask, root / "masks" / split / f"{index}.png")
    return root


def wedge(image, x, y, side, label):
    """A triangle that points right for class 0, and left for class 1."""
    base, tip = (x + side, x) if label else (x, x + side)
    ImageDraw.Draw(image).polygon([(base, y), (base, y + side), (tip, y + side // 2)], "white")
    return image


def wedges(random, label):
    return wedge(ground(random, (64, 64)), *random.randint(4, 28, 2).tolist(), 32, label)


def shapes(random, label):
    """A disc or a square of any colour, which no augmentation harms."""
    image, (x, y) = ground(random, (64, 64), 20, 90), random.randint(14, 22, 2).tolist()
    pen = ImageDraw.Draw(image)
    (pen.ellipse if label else pen.rectangle)((x, y, x + 28, y + 28), tuple(random.randint(170, 255, 3).tolist()))
    return image


def hues(random, label):
    image = ground(random, (64, 64))
    ImageDraw.Draw(image).ellipse((12, 12, 52, 52), f"hsv({100 - 50 * label + random.randint(15)},80%,80%)")
    return image


def shades(random, label):
    return Image.fromarray(random.normal(140 - 15 * label + random.randint(6), 8, (64, 64)).astype(np.uint8))


def spots(size, at_border=False):
    def draw(random, label):
        image, (x, y) = ground(random, size), (random.randint(side - 5) for side in size)
        x = random.choice([0, size[0] - 5]) if at_border else x
        if label:
            image.paste("black", (x, y, x + 5, y + 5))
        return image

    return draw


def weave(random, label):
    wave = 25 * np.sin(np.arange(256) * np.pi * 0.8 + 6 * random.rand())
    pixels = np.asarray(ground(random, (256, 256))) + (wave[:, None, None] if label else wave[:, None])
    return Image.fromarray(pixels.astype(np.uint8))


def scene(size, side, place=None, facing=False):
    """Two objects: squares of two colours, white ones that `place` puts, or wedges that face two ways."""

    def draw(random):
        image, objects = ground(random, size, 40, 120), []
        shift = random.rand()
        for label in random.permutation(2).tolist():
            x, y = (random.randint(length - side) for length in size)
            x = int(place(label, shift) * (size[0] - side)) if place else x
            if facing:
                wedge(image, x, y, side, label)
            else:
                image.paste("white" if place else ["red", "cyan"][label], (x, y, x + side, y + side))
            objects.append((label, [x, y, side, side]))
        return image, objects

    return draw
