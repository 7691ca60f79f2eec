"""Class folders and label tables."""

import contextlib
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import class_folders, picture

from normvit import NormvitError
from normvit.data.opening.layouts import open_dataset

ROWS = {"img/a 1.png": "007", "img/é.png": "café", "img/c.png": "7"}


def labels(data):
    dataset = open_dataset(data)
    return {
        name: {file: dataset.classes[target] for file, target in zip(split.files, split.targets, strict=True)}
        for name, split in dataset.splits.items()
    }


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    for name in ROWS:
        picture(folder / name)
    return folder


@pytest.mark.parametrize("name", ["val", "Valid", "VALIDATION", "Test"])
def test_split_names_and_classes_by_name(tmp_path, name):
    class_folders(tmp_path / "Train", 1, "abc"), class_folders(tmp_path / name, 1, "bc")
    assert labels(tmp_path)["test" if name == "Test" else "val"] == {f"{name}/b/0.png": "b", f"{name}/c/0.png": "c"}


def test_litter_nesting_links_and_scripts(tmp_path):
    root = tmp_path / "data"
    for name in (
        ".ipynb_checkpoints/x.png",
        "__MACOSX/猫/x.png",
        "猫/._x.png",
        "猫/.ipynb_checkpoints/x.png",
        "猫/in/x.png",
    ):
        picture(root / name)
    (root / "猫/Thumbs.db").write_text("litter")
    (root / "猫/loop").symlink_to(root)
    (root / unicodedata.normalize("NFD", "café")).symlink_to(picture(tmp_path / "elsewhere/y.png").parent)
    assert sorted(labels(root)["all"].values()) == ["café", "猫"]


def table(header="path,label", separator=",", end="\n", cell=str):
    return end.join([header, *(f"{cell(path)}{separator}{cell(label)}" for path, label in ROWS.items())]) + end


@pytest.mark.parametrize(
    "content",
    [
        table().encode("utf-8-sig"),
        table("path\tlabel", "\t", "\r\n").encode("utf-16"),
        table().encode("utf-16-le"),
        table("File Name;Class", ";", "\r\n").encode("cp1252"),
        table("sep=;\npath;label", ";").encode(),
        table("Labels of March,\n,\n\nImage_Path , Category", end="\n\n,\n").encode(),
        table(end="\r", cell=lambda text: f" {text} ".replace("/", "\\")).encode(),
        table(cell=lambda text: f'"{text}"').encode(),
        table(cell=lambda text: text.replace("img/", "C:\\photos\\img\\")).encode(),
        table(cell=lambda text: text.removeprefix("img/").removesuffix(".png")).encode(),
        unicodedata.normalize("NFD", table()).encode(),
        table("").encode(),
    ],
)
def test_tables_as_spreadsheets_save_them(root, content):
    (root / "labels.csv").write_bytes(content)
    assert labels(root) == labels(root / "labels.csv") == {"all": ROWS}


def test_a_split_column(root):
    (root / "labels.csv").write_text("Set,label,file\nTraining,x,img/c.png\nVALID,y,img/a 1.png\n")
    assert labels(root) == {"train": {"img/c.png": "x"}, "val": {"img/a 1.png": "y"}}


def test_imagenets_flat_validation_folder(tmp_path):
    class_folders(tmp_path / "train", 1, ["n01", "n02"]), picture(tmp_path / "val/ILSVRC2012_val_1.JPEG")
    (tmp_path / "LOC_val_solution.csv").write_text("ImageId,PredictionString\nILSVRC2012_val_1,n02 1 2 3 4\n")
    assert labels(tmp_path)["val"] == {"val/ILSVRC2012_val_1.JPEG": "n02"} and len(labels(tmp_path)["train"]) == 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("path,label\nimg/c.png,x\nimg/a 1.png,", "line 3 has no label"),
        ("path,label\nimg/c.png,x\nimg/c.png,y", "an earlier row"),
        ("path,label\nimg/c.png,x,y", "3 cells"),
        ("path,label,split\nimg/c.png,x,later", "the split is 'later'"),
        ("path,colour,size\nimg/c.png,x,y", "which of"),
        ("path,label\nabsent.png,x", "not under"),
    ],
)
def test_an_ambiguous_table_is_refused_by_line(root, rows, message):
    (root / "labels.csv").write_text(rows)
    with pytest.raises(NormvitError, match=message):
        open_dataset(root)


PIECES = st.sampled_from([*ROWS, *ROWS.values(), "path", "label", "split", "train", "..", *',;\t"\n\r \\/\0='])


@given(
    st.binary(max_size=60) | st.lists(PIECES | st.text(max_size=3), max_size=30).map("".join).map(str.encode),
    st.booleans(),
)
def test_any_table_gives_a_data_set_or_our_error(root, content, with_header):
    (root / "labels.csv").write_bytes(table().encode() * with_header + content)
    with contextlib.suppress(NormvitError):
        assert all(labels(root / "labels.csv").values())


def test_a_hard_space_makes_no_new_class_and_splits_are_not_labels(tmp_path):
    picture(tmp_path / "a.png"), picture(tmp_path / "b.png")
    (tmp_path / "labels.csv").write_text("path,label\na.png,red rose\nb.png,red\xa0rose\n", "utf-8")
    assert open_dataset(tmp_path).classes == ["red rose"]
    (tmp_path / "labels.csv").write_text("path,split\na.png,train\nb.png,val\n")
    with pytest.raises(NormvitError, match="no labels"):
        open_dataset(tmp_path)
