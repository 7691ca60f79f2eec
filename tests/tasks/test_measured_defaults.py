"""Defaults that are chosen by measuring the training images."""

import itertools

import drawn
import numpy as np
import pytest
from PIL import Image, ImageDraw
from samples import TINY, stopped
from scenes import DENSE

import normvit
from normvit.tasks.evidence import probe
from normvit.tasks.evidence.comparison import compare, questions_about
from normvit.tasks.evidence.head import Head
from normvit.tasks.evidence.sides import keep_sides

USUAL = {"hflip": 0.5, "resize": "crop", "rand_augment": "rand-m7-mstd0.5-inc1", "img_size": 96, "model": "vibid_nano"}


def assert_chosen(data, wanted, **given):
    found = normvit.train(data, dry_run=True, device="cpu", **given)
    assert {name: found[name] for name in wanted} == wanted


def forbid_measuring(monkeypatch):
    monkeypatch.setattr(probe, "features_of", lambda *_: pytest.fail("measured"))


@pytest.mark.parametrize(
    ("draw", "counts", "wanted"),
    [
        (drawn.shapes, (20, 20), USUAL),
        (drawn.wedges, (20, 20), {"hflip": 0, "vflip": 0}),
        (drawn.hues, (20, 20), USUAL | {"rand_augment": None}),
        (drawn.shades, (48, 12), {"color_jitter": 0, "rand_augment": None, "hflip": 0.5}),
        (drawn.spots((128, 64)), (24, 24), {"resize": "squash", "rand_augment": None, "model": "mvformer_nano"}),
        (drawn.spots((64, 64), at_border=True), (20, 20), {"resize": "squash", "crop_scale": 1}),
        (drawn.weave, (8, 8), {"img_size": 192}),
    ],
)
def test_a_classifier_keeps_what_tells_its_classes_apart(tmp_path, draw, counts, wanted):
    assert_chosen(drawn.classes(tmp_path, draw, counts), wanted)


def test_several_labels_are_measured_too_and_the_evidence_is_printed(cli, tmp_path):
    status, _, err = cli("train", drawn.classes(tmp_path, drawn.wedges), "--task", "multilabel", "--dry-run")
    assert status == 0
    assert "mirror   --hflip 0: the AUROC of c" in err


def test_a_flag_wins(tmp_path):
    given = {"hflip": 0.5, "resize": "crop"}
    assert_chosen(drawn.classes(tmp_path, drawn.wedges), given, **given)


def test_only_training_images_are_measured(tmp_path, monkeypatch):
    measured, real = [], probe.features_of
    monkeypatch.setattr(
        probe, "features_of", lambda squares, size: real(measured.extend(s := list(squares)) or s, size)
    )
    data = drawn.classes(tmp_path, drawn.wedges)
    for path in (data / "val").rglob("*.bmp"):
        Image.new("RGB", (64, 64), "black").save(path)
    assert_chosen(data, {"hflip": 0}, model="vibid_nano", resize="crop")
    assert len(measured) == 3 * 40
    assert all(image.getbbox() for image in measured)


def test_a_label_that_no_image_has_is_left_out(tmp_path):
    random, rows = np.random.RandomState(0), ["file,never,right,left,third"]
    for index in range(48):
        drawn.save(drawn.wedges(random, index % 2), tmp_path / f"{index}.png")
        rows.append(f"{index}.png,0,{1 - index % 2},{index % 2},{int(index % 3 == 0)}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert_chosen(tmp_path, {"hflip": 0}, model="vibid_nano")


def test_a_resumed_run_keeps_its_choices_without_measuring(tmp_path, monkeypatch):
    data, settings = drawn.classes(tmp_path / "data", drawn.wedges), TINY | {"img_size": 64, "epochs": 1}
    stopped(2, normvit.train, data, tmp_path / "run", **settings, checkpoint_minutes=0)
    forbid_measuring(monkeypatch)
    assert normvit.train(data, tmp_path / "run", dry_run=True, **settings)["hflip"] == 0


def test_recipes_and_toy_runs_measure_nothing(tmp_path, monkeypatch):
    data = drawn.classes(tmp_path, drawn.wedges)
    forbid_measuring(monkeypatch)
    assert_chosen(data, {"hflip": 0.5}, **TINY)
    assert_chosen(data, {"hflip": 0.5, "resize": "crop"}, recipe="vibid_u")


@pytest.mark.parametrize("write", [drawn.boxes, drawn.masks])
@pytest.mark.parametrize(
    ("scene", "hflip"),
    [
        (drawn.scene((96, 96), 20), 0.5),
        (drawn.scene((96, 96), 20, place=lambda label, shift: 0.3 * label + 0.7 * shift), 0),
        (drawn.scene((96, 96), 20, facing=True), 0),
    ],
)
def test_left_and_right_objects_are_not_mirrored(tmp_path, write, scene, hflip):
    assert_chosen(write(tmp_path, scene, 20), {"hflip": hflip, "tile": None, "img_size": 96})


@pytest.mark.parametrize(("images", "hflip"), [(2, 0.5), (8, 0.5), (10, 0)])
def test_objects_face_one_way_only_if_several_images_show_it(tmp_path, images, hflip):
    labels = itertools.cycle([0, 1])

    def crowd(random):
        image, label = drawn.ground(random, (320, 320), 40, 120), next(labels)
        corners = list(itertools.product(range(5, 320, 45), repeat=2))
        for x, y in corners:
            ImageDraw.Draw(image).polygon([(x, y), (x, y + 32), (x + 32, y + 16)], ["red", "cyan"][label])
        return image, [(label, [x, y, 32, 32]) for x, y in corners]

    assert_chosen(drawn.boxes(tmp_path, crowd, images), {"hflip": hflip})


@pytest.mark.parametrize(
    ("write", "size", "side", "given", "wanted"),
    [
        (drawn.boxes, (1280, 400), 14, {}, {"tile": 256, "img_size": 256}),
        (drawn.boxes, (1280, 400), 14, {"tile": None}, {"tile": None}),
        (drawn.boxes, (1280, 400), 100, {}, {"tile": None}),
        (drawn.boxes, (640, 200), 12, {}, {"tile": None, "img_size": 640}),
        (drawn.masks, (1280, 200), 8, {}, {"tile": 256, "img_size": 256}),
    ],
)
def test_small_objects_are_seen_at_their_own_size(tmp_path, write, size, side, given, wanted):
    assert_chosen(write(tmp_path, drawn.scene(size, side), 3), wanted, **given)


def test_a_tile_holds_the_largest_boxes(tmp_path):
    def draw(random):
        image, objects = drawn.scene((1280, 200), 14)(random)
        return image, [(0, objects[0][1]), (1, [20, 20, 1240, 160])]

    assert_chosen(drawn.boxes(tmp_path, draw, 5), {"tile": 1240, "img_size": 640})


def test_init_never_gets_a_smaller_size_than_its_run(tmp_path):
    data = drawn.boxes(tmp_path / "data", drawn.scene((1280, 200), 30), 3)
    normvit.train(data, tmp_path / "run", **DENSE | {"head": "light", "img_size": 704, "epochs": 1})
    assert_chosen(data, {"tile": None, "img_size": 704}, init=tmp_path / "run")


@pytest.mark.parametrize("counts", [(6, 6), (40, 4), (5,) * 8])
def test_noise_rarely_passes_for_evidence(counts):
    random, labels = np.random.RandomState(0), np.repeat(range(len(counts)), counts)
    truth, names = labels[:, None] == np.arange(len(counts)), list("abcdefgh")[: len(counts)]
    questions, drops, sides = questions_about(truth, names, True), 0, 0
    for _ in range(100):
        views = [{"mean": random.normal(2 * truth @ np.eye(len(counts), 20))} for _ in range(2)]
        drops += bool(compare(questions, *(Head(view, truth).scores for view in views), one=0.2, share=0.25))
        sides += bool(keep_sides(np.where(truth, random.rand(*truth.shape), np.nan), names, "left of"))
    assert max(drops, sides) <= 5
