"""A hold-out of boxes has each class on both sides, where it can."""

import dataclasses

import numpy as np
import pytest

from normvit.data.labels.objects import Annotations, ObjectSplit, objects_array
from normvit.data.sources.loose import LooseFiles
from normvit.data.splits.holdout import among, held_out, hold_out


def split_of(folder, labels):
    """A negative label is a crowd of that class."""

    def image(own):
        boxes, own = np.tile([0.0, 0, 4, 4], (len(own), 1)), np.array(own, int)
        return Annotations(0, (8, 8), boxes, abs(own), own < 0, None)

    files = np.array([f"{index}.jpg" for index in range(len(labels))])
    return ObjectSplit(LooseFiles(folder), files, objects_array(list(map(image, labels))))


@pytest.mark.parametrize(
    ("helmets", "are_others_seen", "trained"), [(12, True, 6), (1, False, 1), (2, False, 1), (3, False, 2)]
)
def test_each_class_keeps_half_its_images(tmp_path, helmets, are_others_seen, trained):
    split = split_of(tmp_path, [[0, 0]] * 100 + [[1, 1]] * helmets)
    parts = [hold_out(split, 0.2, seed, (np.arange(len(split)) < 100) & are_others_seen) for seed in range(60)]
    assert min(train.counts(2)[1] for train, _ in parts) == 2 * trained
    assert all(len(val) >= 6 for _, val in parts)


def test_rare_classes_are_scored_in_a_hold_out_of_the_same_size(tmp_path):
    split = split_of(tmp_path, [[0]] * 30 + [[0, 1]] * 3 + [[2]] * 2 + [[0, 3]] * 2 + [[]] * 3)
    parts = [hold_out(split, 0.2, seed) for seed in range(30)]
    assert all(train.counts(4).all() and val.counts(4).all() for train, val in parts)
    assert {len(val) for _, val in parts} == {8}
    assert {"33.jpg", "34.jpg"} <= {name for _, val in parts for name in val.files}


@pytest.mark.parametrize(
    ("labels", "group_size", "kept"),
    [
        pytest.param([[0]] * 38 + [[1], [-1]], 1, [38], id="a crowd is no second example"),
        pytest.param([[0, 1 + i] for i in range(70)] + [[0]] * 30, 1, range(70), id="many classes have one image"),
        pytest.param([[0]] * 99 + [[0, 1]], 20, [99], id="one group is held out"),
    ],
)
def test_others_are_held_out_in_place_of_the_only_image_of_a_class(tmp_path, labels, group_size, kept):
    split = dataclasses.replace(split_of(tmp_path, labels), groups=np.arange(len(labels)) // group_size)
    for seed in range(20):
        held = among(split, hold_out(split, 0.2, seed)[1].files)
        assert held.sum() == len(labels) / 5 and not held[kept].any()


def test_images_with_no_object_do_not_make_room_for_rare_classes(tmp_path):
    split = split_of(tmp_path, [[]] * 10 + [[0]] * 60 + [[1 + i // 2] for i in range(30)])
    for seed in range(20):
        assert among(split, hold_out(split, 0.2, seed)[1].files)[:10].sum() >= held_out(split, 0.2, seed)[:10].sum()


def test_rare_objects_among_empty_images_are_scored(tmp_path):
    split = split_of(tmp_path, [[]] * 188 + [[0], [1], [2]] * 4)
    for seed in range(20):
        held = hold_out(split, 0.2, seed)[1]
        assert len(held) == 40 and held.counts(3).all()


def test_an_image_that_was_trained_on_is_not_taken_for_its_rare_class(tmp_path):
    split = split_of(tmp_path, [[0]] * 40 + [[1]] * 4)
    assert not any(hold_out(split, 0.2, seed, np.arange(44) >= 40)[1].counts(2)[1] for seed in range(10))


def test_a_large_group_is_not_taken_for_its_rare_class(tmp_path):
    split = split_of(tmp_path, [[0]] * 58 + [[1]] * 2)
    split = dataclasses.replace(split, groups=np.array([*range(30), *[30, 31] * 15]))
    drawn = [held_out(split, 0.1, seed).sum() for seed in range(10)]
    assert 6 in drawn and [len(hold_out(split, 0.1, seed)[1]) for seed in range(10)] == drawn


@pytest.mark.parametrize("seed", range(40))
def test_groups_stay_whole_and_no_class_loses_its_training_images(tmp_path, seed):
    random = np.random.RandomState(seed)
    split = split_of(tmp_path, [random.geometric(0.3, random.randint(3)) - 1 for _ in range(50)])
    groups = np.unique(random.randint(60, size=50), return_inverse=True)[1]
    split = dataclasses.replace(split, groups=groups)
    train, val = hold_out(split, 0.2, seed)
    held = among(split, val.files)
    assert not {*groups[held]} & {*groups[~held]} and 0 < len(val) <= 1.5 * held_out(split, 0.2, seed).sum()
    assert ((train.counts(40) > 0) == (split.counts(40) > 0)).all()
