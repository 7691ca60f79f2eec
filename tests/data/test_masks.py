import numpy as np
import pytest
from PIL import Image
from samples import picture

from normvit import NormvitError
from normvit.data.opening.layouts import open_dataset


def read(root, values, name="a", ignore_index=None, mode=None, size=None):
    picture(root / f"images/{name}.jpg", size=size or (len(values), 1))
    mask = Image.fromarray(np.array([values], np.uint8))
    if mode == "P":
        mask.putpalette(bytes(range(255, -1, -1)) * 3)
    (root / "annotations").mkdir(exist_ok=True)
    mask.convert(mode).save(root / f"annotations/{name}.png") if mode else mask.save(root / f"annotations/{name}.png")
    dataset = open_dataset(root, ignore_index)
    return dataset.ids, dataset.with_classes(dataset.classes, "all").read(0, None)[1][0].tolist()


def test_ade20k_is_shifted_exactly_once(tmp_path):
    for ignore_index in (None, 0):
        assert read(tmp_path, [0, 1, 150], "ADE_val_1", ignore_index) == (list(range(1, 151)), [-1, 0, 149])


@pytest.mark.parametrize("mode", [None, "RGB"])
def test_255_is_the_foreground_of_two_classes(tmp_path, mode):
    assert read(tmp_path, [0, 255], mode=mode) == ([0, 255], [0, 1])


def test_a_palette_gives_its_indices_and_255_among_more_is_ignored(tmp_path):
    assert read(tmp_path, [0, 1, 2, 255], mode="P") == ([0, 1, 2], [0, 1, 2, -1])


def test_a_value_past_the_class_list_names_the_flag(tmp_path):
    (tmp_path / "classes.txt").write_text("sky\r\nroad\r\n", "utf-8-sig")
    with pytest.raises(NormvitError, match="--ignore-index 2"):
        read(tmp_path, [0, 1, 2])
    assert read(tmp_path, [0, 1, 2], ignore_index=2) == ([0, 1], [0, 1, -1])


def test_a_mask_in_colour_or_of_another_size_is_refused(tmp_path):
    with pytest.raises(NormvitError, match="but its image is 5 x 5"):
        read(tmp_path, [0, 1], size=(5, 5))
    picture(tmp_path / "annotations/a.png", size=(5, 5))
    with pytest.raises(NormvitError, match="in colour"):
        open_dataset(tmp_path)
