"""Which files are masks, and what their values mean."""

import numpy as np
import pytest
from layout_writers import HEIGHT, WIDTH, encoded, photos, write
from PIL import Image, ImageFilter

from normvit import NormvitError
from normvit.data.labels.dataset import Split
from normvit.data.labels.masks import IGNORED, MaskSplit
from normvit.data.labels.objects import ObjectSplit
from normvit.data.opening.layouts import inspect_dataset, open_dataset
from normvit_runtime.images.pixels import Decoding
from normvit_runtime.read_options import MaskMeaning, ReadOptions

DISTANCE = np.hypot(*(np.indices((HEIGHT, WIDTH)) - 16))
# The ground, a ring and its centre.
RINGS = (DISTANCE < 13).astype(np.uint8) + (DISTANCE < 7)
DISC = RINGS.clip(0, 1)
COLOURS = np.array([(0, 0, 0), (0, 200, 0), (200, 0, 0)], np.uint8)


def with_masks(root, *masks, image="images/{}.png", mask="masks/{}.png"):
    for n, content in enumerate(masks):
        photos(root, image.format(n))
        write(root / mask.format(n), content if isinstance(content, bytes) else encoded(content))
    return root


def first(dataset):
    return next(iter(dataset.splits.values())).read(0, None)[1]


def levels(*values):
    return np.array(values, np.uint8)[RINGS]


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("train/{}.jpg", "train_masks/{}_mask.png", "train"),
        ("images/{}.png", "ground_truth/{}.png", "all"),
        ("photos/{}.png", "painted/{}.png", "all"),
        ("images/val2017/{}.jpg", "annotations/val2017/{}.png", "val"),
        ("case/{}.png", "case/{}_mask.png", "all"),
        ("{}_sat.jpg", "{}_mask.png", "all"),
        ("{}.jpg", "{}.png", "all"),
        ("test/img_{}.png", "testannot/mask_{}.png", "test"),
    ],
)
def test_a_folder_of_masks_is_never_a_class(tmp_path, image, mask, split):
    dataset = open_dataset(with_masks(tmp_path, DISC * 255, DISC * 255, image=image, mask=mask))
    assert dataset.labels is MaskSplit and (first(dataset) == DISC).all()
    assert list(dataset.splits[split].files) == [image.format(0), image.format(1)]


def test_drawings_beside_photos_may_be_masks_or_a_class(tmp_path):
    with_masks(tmp_path / "a", DISC * 255, image="raw/{}.png", mask="painted/{}.png")
    with pytest.raises(NormvitError, match="--task"):
        open_dataset(tmp_path / "a")
    assert open_dataset(tmp_path / "a", labels=Split).classes == ["painted", "raw"]
    for name, pixels in (("with_mask", DISC * 255), ("plain", DISC * 0)):
        write(tmp_path / f"b/{name}/0.png", encoded(pixels))
    assert open_dataset(tmp_path / "b").classes == ["plain", "with_mask"]


def test_grey_levels_are_classes_and_much_that_is_ignored_is_noted(tmp_path):
    assert (first(open_dataset(with_masks(tmp_path, levels(255, 128, 0)))) == 2 - RINGS).all()
    with_masks(tmp_path, np.where(RINGS == 2, np.eye(HEIGHT, WIDTH), 255).astype(np.uint8))
    assert "--ignore-index -1" in inspect_dataset(tmp_path).notes[0]
    assert open_dataset(tmp_path, -1).classes == ["0", "1", "255"]


def test_palettes_that_disagree_go_by_colour(tmp_path):
    masks = [Image.fromarray(COLOURS[shape]).quantize(3) for shape in (DISC * 2, DISC, RINGS)]
    dataset = open_dataset(with_masks(tmp_path, *masks))
    assert dataset.classes == ["#000000", "#00c800", "#c80000"] and (first(dataset) == DISC * 2).all()


def blurred(pixels):
    return Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(0.8))


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (encoded(blurred(DISC * 255)), DISC),
        (encoded(DISC * 255, "JPEG"), DISC),
        (encoded(blurred(COLOURS[DISC])), DISC),
        (encoded(COLOURS[RINGS], "JPEG", quality=90), RINGS),
        (encoded(levels(0, 128, 255), "JPEG", quality=90), RINGS),
        (encoded(np.dstack([np.zeros((HEIGHT, WIDTH, 3), np.uint8), DISC * 255])), DISC),
        (encoded(np.dstack([COLOURS[RINGS.clip(1)], DISC * 255])), RINGS),
        (encoded(np.dstack([RINGS * 0, RINGS * 0, RINGS])), RINGS),
    ],
    ids=["soft", "jpeg", "soft colour", "jpeg colour", "jpeg grey", "alpha", "clear ground", "blue"],
)
def test_wherever_and_however_the_shape_is_drawn(tmp_path, content, wanted):
    dataset = open_dataset(with_masks(tmp_path, content))
    assert len(dataset.classes) == wanted.max() + 1 and (first(dataset) == wanted).mean() > 0.97


def test_class_numbers_in_jpeg_are_refused(tmp_path):
    with pytest.raises(NormvitError, match="Save masks as PNG"):
        open_dataset(with_masks(tmp_path, encoded(RINGS, "JPEG")))


def test_one_mask_decides_for_all(tmp_path):
    dataset = open_dataset(with_masks(tmp_path, *[DISC * 255] * 5, RINGS))
    assert dataset.classes == ["0", "1", "2"] and (first(dataset)[DISC > 0] == IGNORED).all()


@pytest.mark.parametrize(
    "text",
    [
        "__ignore__\nsky\nroad\ncar",
        "class\nsky\nroad\ncar\n",
        "id,name\n2,car\n0,sky\n1,road",
        "sky: 0\nroad: 1\ncar: 2",
    ],
)
def test_a_list_of_classes_beside_the_split_that_is_given(tmp_path, text):
    write(tmp_path / "classes.txt", text)
    dataset = open_dataset(with_masks(tmp_path / "test", RINGS))
    assert (np.array(dataset.classes)[first(dataset)] == np.array(["sky", "road", "car"])[RINGS]).all()


def test_a_model_is_scored_by_what_its_training_masks_meant(tmp_path):
    def scored(trained, masks):
        read_options = open_dataset(with_masks(tmp_path / "train", trained)).read_options
        dataset = open_dataset(with_masks(tmp_path / "other", masks), read_options=read_options)
        assert dataset.classes == list(read_options.masks.names)
        return first(dataset)

    assert (scored(DISC, DISC * 255) == DISC).all() and (scored(DISC * 255, DISC) == DISC).all()
    assert (scored(levels(0, 128, 255), DISC * 255) == DISC * 2).all()
    with pytest.raises(NormvitError, match="only 0 and 255"):
        scored(levels(0, 255, 1), DISC * 255)


def test_a_format_1_model_is_scored_on_the_stored_values(tmp_path):
    masks = [Image.fromarray(RINGS).convert("P") for _ in range(2)]
    for mask, colours in zip(masks, (COLOURS, COLOURS[::-1]), strict=True):
        mask.putpalette(colours.tobytes())
    write(tmp_path / "labelmap.txt", "sky\nroad\ncar\n")
    trained = ReadOptions(masks=MaskMeaning("value", (0, 1, 2), ("0", "1", "2"), (255,)), decoding=Decoding(rules="v1"))
    dataset = open_dataset(with_masks(tmp_path, *masks), read_options=trained)
    assert dataset.classes == ["0", "1", "2"]
    assert all((dataset.splits["all"].read(index, None)[1] == RINGS).all() for index in range(2))


def test_cityscapes_as_published(tmp_path):
    for split, ids in (("train", levels(7, 1, 26)), ("test", levels(1, 1, 3))):
        photos(tmp_path, f"leftImg8bit/{split}/ulm/ulm_{split}_leftImg8bit.png")
        kinds = {"labelIds": ids, "color": COLOURS[RINGS], "instanceIds": np.where(ids == 26, 26001, ids.astype("u2"))}
        for kind, pixels in kinds.items():
            write(tmp_path / f"gtFine/{split}/ulm/ulm_{split}_gtFine_{kind}.png", encoded(pixels))
    dataset = open_dataset(tmp_path)
    assert list(dataset.splits) == ["train"] and (first(dataset) == np.array([0, IGNORED, 13])[RINGS]).all()
    objects = open_dataset(tmp_path, labels=ObjectSplit)
    assert objects.classes == ["car"] and first(objects).boxes.tolist() == [[10, 10, 23, 23]]


def test_masks_that_number_their_objects(tmp_path):
    masks = [np.tile(np.arange(WIDTH, dtype=np.uint8) // 8 % (count + 1), (HEIGHT, 1)) for count in (4, 1, 2, 3)]
    with pytest.raises(NormvitError, match="numbers its shapes from 1, up to 4"):
        open_dataset(with_masks(tmp_path / "a", *masks))
    named = with_masks(tmp_path / "b", *masks, image="PNGImages/{}.png", mask="PedMasks/{}_mask.png")
    for dataset in (open_dataset(tmp_path / "a", labels=ObjectSplit), open_dataset(named)):
        assert first(dataset).boxes.tolist() == [[x, 0, x + 8, HEIGHT] for x in (8, 16, 24, 32)]
