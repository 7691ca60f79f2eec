"""Names and links in archives mean what they would after unpacking."""

import stat
import struct
import tarfile
import zipfile
import zlib

import pytest
from layout_writers import labels_of, photo, photos, shard, write

from normvit import NormvitError
from normvit.data.opening.layouts import inspect_dataset, open_dataset
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.read_options import ReadOptions


def windows_zip(path, classes, encoding, unicode_path=None, separator="/"):
    """`unicode_path` gives the bytes whose checksum the Unicode Path field holds, from those of the name."""

    class Member(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding, "replace"), self.flag_bits

    with zipfile.ZipFile(path, "w") as archive:
        for number, label in enumerate(classes):
            member = Member(name := f"{label}{separator}{number}.png")
            if unicode_path:
                checksum = zlib.crc32(unicode_path(name.encode(encoding, "replace")))
                field = struct.pack("<BI", 1, checksum) + name.encode()
                member.extra = struct.pack("<HHB", 0x5455, 1, 0) + struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(member, photo(number))
    return path


@pytest.mark.parametrize("separator", "/\\")
@pytest.mark.parametrize(
    ("encoding", "classes"),
    [("cp932", "ソース ソフト 猫"), ("gbk", "划痕 苹果"), ("cp850", "Größe Tür"), ("cp866", "кошка собака")],
)
def test_zip_names_in_a_code_page(tmp_path, encoding, classes, separator):
    dataset = inspect_dataset(windows_zip(tmp_path / "a.zip", classes.split(), encoding, separator=separator))
    assert dataset.classes == sorted(classes.split()) and "--encoding" in dataset.notes[0]
    assert dataset.splits["all"].image(0).size == (40, 32)


def test_a_stated_encoding_of_zip_names_is_no_guess(tmp_path):
    greek = ["γάτα", "σκύλος"]
    for name, encoding, unicode_path, given in [
        ("field.zip", "ascii", bytes, None),
        ("macos.zip", "utf-8", None, "cp1252"),
        ("flag.zip", "cp737", None, "cp737"),
    ]:
        path = windows_zip(tmp_path / name, greek, encoding, unicode_path)
        dataset = inspect_dataset(path, read_options=ReadOptions(encoding=given))
        assert (dataset.classes, dataset.notes) == (greek, [])
    stale = windows_zip(tmp_path / "stale.zip", ["aé", "bé"], "ascii", lambda name: b"renamed")
    assert open_dataset(stale).classes == ["a?", "b?"]


def linked_tar(path, files, links):
    with tarfile.open(shard(path, files), "a") as archive:
        for name, kind, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return path


def test_links_in_a_tar(tmp_path):
    links = [
        ("./cat/soft.png", tarfile.SYMTYPE, "../.store/b.png"),
        ("./cat/hard.png", tarfile.LNKTYPE, "./.store/a.png"),
        ("./cat/hard2.png", tarfile.LNKTYPE, "cat/hard.png"),
        ("./cat/chain.png", tarfile.SYMTYPE, "../dog/b.png"),
        ("./cat/up", tarfile.SYMTYPE, ".."),
        ("./cat/loop.png", tarfile.SYMTYPE, "loop.png"),
        ("./cat/out.png", tarfile.SYMTYPE, "../../outside.png"),
        ("./dog", tarfile.SYMTYPE, ".store"),
    ]
    photos(tmp_path, "outside.png")
    path = linked_tar(tmp_path / "a.tar", [("./.store/a.png", photo(0)), ("./.store/b.png", photo(1))], links)
    dataset = inspect_dataset(path)
    split, seeds = dataset.splits["all"], {"cat/chain": 1, "cat/hard": 0, "cat/hard2": 0, "cat/soft": 1}
    wanted = {f"{name}.png": photo(seed) for name, seed in (seeds | {"dog/a": 0, "dog/b": 1}).items()}
    assert {name: split.source.read(name) for name in split.files} == wanted | {"cat/loop.png": b"", "cat/out.png": b""}
    assert "2 links" in dataset.notes[0] and "cat/out.png" in dataset.notes[0]
    with pytest.raises(UnreadableImage):
        split.image(list(split.files).index("cat/out.png"))


def test_a_link_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("cat/1.png", photo(0))
        (link := zipfile.ZipInfo("dog/1.png")).external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(link, "../cat/1.png")
    assert open_dataset(tmp_path / "a.zip").splits["all"].source.read("dog/1.png") == photo(0)


def shards(root, fields):
    for number in range(2):
        members = [(f"{number}{n}.{field}", content(n)) for n in range(3) for field, content in fields.items()]
        shard(root / f"shard-{number:06}.tar", members)
    return root


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"png": photo, "metadata.json": lambda n: b'{"label": %d}' % n}, {}),
        ({"png": photo, "json": lambda n: b'{"url": "x"}', "meta.json": lambda n: b'{"label": %d}' % n}, {}),
        ({"input.png": photo, "output.cls": lambda n: b"0%d\n" % n}, {}),
        ({"png": photo, "cls": lambda n: b"%d" % n, "coarse.cls": lambda n: b"9"}, {}),
        ({"png": photo, "a.cls": lambda n: b"%d" % n, "b.cls": lambda n: b"9"}, {"label_column": "a.cls"}),
        ({"left.png": photo, "right.png": photo, "cls": lambda n: b"%d" % n}, {"path_column": "left.png"}),
    ],
)
def test_a_webdataset_key_ends_at_the_first_dot(tmp_path, fields, options):
    found = labels_of(shards(tmp_path, fields), read_options=ReadOptions(**options))["all"]
    assert found == {f"shard-{s:06}/{s}{n}.{next(iter(fields))}": str(n) for s in range(2) for n in range(3)}
    for option in options:
        with pytest.raises(NormvitError, match=option.replace("_", "-")):
            open_dataset(tmp_path)


@pytest.mark.parametrize("fields", [{}, {"txt": lambda n: b"a caption"}])
def test_shards_are_never_classes(tmp_path, fields):
    with pytest.raises(NormvitError, match="Nothing labels the images"):
        open_dataset(shards(tmp_path / "shards", {"png": photo} | fields))
    for name in ("n01440764", "n01443537"):
        shard(tmp_path / f"classes/{name}.tar", [("1.png", photo(0))])
    assert open_dataset(tmp_path / "classes").classes == ["n01440764", "n01443537"]


def test_dots_in_loose_names_pair_no_other_image(tmp_path):
    photos(tmp_path, "pet.1.png", "pet.2.png", "pet.4.png")
    for number, label in enumerate(["cat", "dog", "fox"], 1):
        write(tmp_path / f"pet.{number}.cls", label)
    assert labels_of(tmp_path) == {"all": {"pet.1.png": "cat", "pet.2.png": "dog"}}
    assert "have no image: pet.3.cls" in inspect_dataset(tmp_path).notes[0]
