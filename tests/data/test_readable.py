"""A model never lists a class that it could not see."""

import numpy as np
import pytest
from layout_writers import HEIGHT, WIDTH, encoded, photo, photos, table, voc_xml, write

from normvit import NormvitError
from normvit.data.labels.dataset import Split
from normvit.data.labels.readable import require_readable_classes
from normvit.data.opening.layouts import open_dataset


def check(data):
    dataset = open_dataset(data)
    require_readable_classes(dataset.splits["all"], dataset.classes)


@pytest.mark.parametrize("form", ["folders", "table", "tags", "boxes", "yolo"])
def test_a_class_needs_one_image_that_decodes(tmp_path, form):
    photos(tmp_path, "rose/a.png", "rose/b.png")
    write(tmp_path / "tulip/c.png", photo(0)[:-600]), write(tmp_path / "tulip/d.png", b"\0\0\0\x18ftypheic")
    rows = {
        "rose/a": "rose",
        "rose/b": "rose",
        "tulip/c": "tulip|rose" if form == "tags" else "tulip",
        "tulip/d": "tulip",
    }
    if form == "boxes":
        for stem, name in rows.items():
            write(tmp_path / f"{stem}.xml", voc_xml([(name, 1, 1, 9, 9)]))
    elif form == "yolo":
        write(tmp_path / "tulip/c.png", "no image"), write(tmp_path / "classes.txt", "rose\ntulip\n")
        for stem, name in rows.items():
            write(tmp_path / f"{stem}.txt", f"{int(name == 'tulip')} .5 .5 .2 .2")
    elif form != "folders":
        table(tmp_path / "labels.csv", ("file", "label"), *((f"{stem}.png", name) for stem, name in rows.items()))
    with pytest.raises(NormvitError, match="No training image of tulip can be read"):
        check(tmp_path)
    check(photos(tmp_path, "tulip/d.png"))


@pytest.mark.parametrize("damaged", [photo(0)[:-600], b"no image"], ids=["cut short", "no header"])
def test_so_does_a_class_of_pixels(tmp_path, damaged):
    for value, stem in enumerate("ab", 1):
        write(tmp_path / f"masks/{stem}.png", encoded(np.tri(HEIGHT, WIDTH, dtype=np.uint8) * value))
    write(photos(tmp_path, "images/a.png") / "images/b.png", damaged)
    write(tmp_path / "classes.txt", "ground\nrose\ntulip\nunused\n")
    with pytest.raises(NormvitError, match="No training image of tulip can be read"):
        check(tmp_path)
    check(photos(tmp_path, "images/b.png"))


def test_a_sound_set_costs_one_image_for_each_class(tmp_path, monkeypatch):
    calls, image = [], Split.image
    monkeypatch.setattr(Split, "image", lambda *arguments: calls.append(1) or image(*arguments))
    check(photos(tmp_path, *(f"{name}/{n}.png" for name in "ab" for n in range(9))))
    assert len(calls) == 2
