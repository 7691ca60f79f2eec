"""Archives are read in place, and label files and archives past a limit are refused."""

import gzip
import pickle
import tarfile
import zipfile

import pytest
from layout_writers import labels_of, parquet, photo, photos, shard, table, voc_xml, write, zipped

from normvit import NormvitError
from normvit.data.opening.layouts import open_dataset
from normvit.data.opening.unlabelled import open_unlabelled
from normvit_runtime.errors import UnreadableImage


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_form_of_tar_with_long_names(tmp_path, form):
    names = [f"./{'猫' * 30}/{'x' * 60}.png", "./dog/1.png", "./dog/._1.png", "../out.png", "dog/../../out.png"]
    path = shard(tmp_path / "in/pets.tar", [(name, photo(n)) for n, name in enumerate(names)], format=form)
    split = pickle.loads(pickle.dumps(open_dataset(path).splits["all"]))
    assert list(split.files) == ["dog/1.png", names[0][2:]] and split.source.read(split.files[1]) == photo(0)
    assert [file.name for file in tmp_path.rglob("*")] == ["in", "pets.tar"]


def test_a_table_beside_a_zip_of_its_images(tmp_path):
    zipped(photos(tmp_path / "train", "a.png", "b.png")).rename(write(tmp_path / "data/train.zip", b""))
    table(tmp_path / "data/labels.csv", ("id", "breed"), ("a", "pug"), ("b", "husky"))
    assert labels_of(tmp_path / "data") == {"train": {"train/a.png": "pug", "train/b.png": "husky"}}


def test_unlabelled_images_in_every_storage(tmp_path):
    zipped(photos(tmp_path / "a/unpacked", "1.png"))
    shard(tmp_path / "a/0.tar", [("1.png", photo(1)), ("1.txt", b"a caption")])
    rows = [{"image": {"bytes": photo(n), "path": None}, "mask": {"bytes": b"", "path": None}} for n in (2, 3)]
    split = open_unlabelled([tmp_path / "a", parquet(tmp_path / "b.parquet", rows), tmp_path / "a/*.tar"])
    assert len({split.image(i).tobytes() for i in range(len(split))}) == len(split) == 4


def test_damage_is_named(tmp_path):
    whole = shard(tmp_path / "a.tar", [("cat/1.png", photo(0))]).read_bytes()
    cases = {"a.tar": whole[:2000], "a.tgz": gzip.compress(whole), "a.zip": b"PK\3\4", "a.parquet": b"PAR1"}
    for (name, content), message in zip(cases.items(), ["cut short", "Decompress", "damaged", "damaged"], strict=True):
        with pytest.raises(NormvitError, match=message):
            open_dataset(write(tmp_path / name, content))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("cat/1.png", photo(0))
    write(tmp_path / "b.zip", (tmp_path / "b.zip").read_bytes().replace(photo(0)[900:910], bytes(10)))
    with pytest.raises(UnreadableImage, match=r"b\.zip/cat/1\.png: the zip file is damaged"):
        open_dataset(tmp_path / "b.zip").splits["all"].read(0, None)


def test_archives_past_a_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("cat/1.png", bytes(65 << 20))
    with pytest.raises(NormvitError, match="over the limit of 200 times"):
        open_dataset(tmp_path / "a.zip")
    with pytest.raises(NormvitError, match="limit of 64 levels"):
        open_dataset(shard(tmp_path / "a.tar", [("a/" * 70 + "1.png", b"")]))
    with pytest.raises(NormvitError, match="inside an archive is not opened"):
        open_dataset(shard(tmp_path / "a.tar", [("inner.zip", b"")]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.xml", "<annotation>" * 40, "limit of 32 levels"),
        ("b.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "never expanded"),
        ("b.xml", 17 << 20, "limit for such a file is 16 MiB"),
        ("data.yaml", "names: " + "[" * 5000, "limit of 32 levels"),
        ("data.yaml", 2 << 20, "limit for such a file is 1 MiB"),
    ],
    ids=range(5),
)
def test_label_files_past_a_limit(tmp_path, name, content, message):
    photos(tmp_path, "a.png", "b.png")
    write(
        *(
            (tmp_path / "a.xml", voc_xml([("nut", 1, 1, 9, 9)]))
            if "xml" in name
            else (tmp_path / "a.txt", "0 .5 .5 1 1")
        )
    )
    write(tmp_path / name, content if isinstance(content, str) else "names:".ljust(content))
    with pytest.raises(NormvitError, match=message):
        open_dataset(tmp_path)


def test_nothing_in_a_yaml_is_run(tmp_path):
    ran = tmp_path / "ran"
    write(photos(tmp_path, "a.png") / "a.txt", "0 .5 .5 1 1")
    script = f"download: |\n  open('{ran}', 'w')\nx: !!python/object/apply:os.mkdir ['{ran}']\n"
    write(tmp_path / "data.yaml", f"names: [nut]\n{script}")
    assert open_dataset(tmp_path).classes == ["nut"] and not ran.exists()


def test_a_key_that_comes_twice_in_a_shard_is_two_images(tmp_path):
    members = [member for n in range(2) for member in (("a.png", photo(n)), ("a.cls", b"%d" % n))]
    split = open_dataset(shard(tmp_path / "train-0.tar", members)).splits["all"]
    assert split.targets.tolist() == [0, 1] and [split.source.read(name) for name in split.files] == [
        photo(0),
        photo(1),
    ]
