"""A file is known by all its bytes, which are read once."""

import hashlib
import os
import time
import zipfile

import pytest
from layout_writers import parquet

from normvit.data.sources import LooseFiles, open_archive
from normvit.data.splits import hashes

BEFORE, AFTER = (bytes(50_000) + middle + bytes(50_000) for middle in (b"a", b"b"))


def stored(folder, content, in_zip):
    """Write one file with a fixed time of modification, and return its source."""
    path = folder / ("data.zip" if in_zip else "a.bmp")
    if in_zip:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.bmp", content)
    else:
        path.write_bytes(content)
    os.utime(path, (1e9, 1e9))
    time.sleep(0.03)
    return open_archive(path) if in_zip else LooseFiles(folder)


def assert_hash(source, content):
    wanted = [f"sha256:{hashlib.sha256(content).hexdigest()}", "missing"]
    assert list(hashes.file_hashes(source, ["a.bmp", "absent.bmp"])) == wanted


@pytest.mark.parametrize("in_zip", [False, True])
def test_a_hash_is_remembered_until_the_file_changes(tmp_path, monkeypatch, in_zip):
    assert_hash(source := stored(tmp_path, BEFORE, in_zip), BEFORE)
    with monkeypatch.context() as patch:
        patch.setattr(hashes, "_sha256", lambda *_: b"")
        assert_hash(source, BEFORE)
    assert_hash(stored(tmp_path, AFTER, in_zip), AFTER)


def test_a_parquet_file_that_was_edited_is_read_again(tmp_path):
    for content in (b"one", b"two"):
        os.utime(path := parquet(tmp_path / "a.parquet", [{"image": content}]), (1e9, 1e9))
        time.sleep(0.03)
        (found,) = hashes.file_hashes(source := open_archive(path), source.images())
        assert found == f"sha256:{hashlib.sha256(content).hexdigest()}"


def test_a_damaged_or_unwritable_cache_is_harmless(tmp_path, monkeypatch):
    monkeypatch.setattr(hashes.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    source, cache = stored(tmp_path, BEFORE, False), tmp_path / "cache/hashes.sqlite3"
    cache.parent.write_text("a file")
    assert_hash(source, BEFORE)
    cache.parent.unlink()
    assert_hash(source, BEFORE)
    for content in (cache.read_bytes().replace(hashlib.sha256(BEFORE).digest(), bytes(32)), b"no database" * 99):
        assert content != cache.read_bytes()
        cache.write_bytes(content)
        assert_hash(source, BEFORE)
