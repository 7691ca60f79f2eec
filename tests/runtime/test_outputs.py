import pytest

from normvit_runtime import NormvitError
from normvit_runtime.files import atomic
from normvit_runtime.files.listing import listing, walk_all
from normvit_runtime.files.outputs import LOG, OutputFile, OutputFolder, mark_folder


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("the user's")


@pytest.mark.parametrize("name", ["a.png", "masks/deep/a.png", "x" * 251 + ".png", "new\nline\udcff.png"])
def test_only_an_unedited_file_of_ours_is_replaced(tmp_path, name):
    for content in (b"first", b"second"):
        OutputFolder(tmp_path).write(name, content)
        assert (tmp_path / name).read_bytes() == content
    folder = OutputFolder(tmp_path)
    folder.check([name])
    put(tmp_path, name)
    for attempt in (lambda: folder.check([name]), lambda: folder.write(name, b"third")):
        with pytest.raises(NormvitError, match="left alone"):
            attempt()
    assert (tmp_path / name).read_text() == "the user's"
    assert not list(tmp_path.rglob("*.partial"))


def test_a_users_file_link_or_folder_is_refused(tmp_path):
    put(tmp_path, "a.json", "b/c")
    (tmp_path / "link").symlink_to("nowhere")
    for name in ("a.json", "b", "link"):
        with pytest.raises(NormvitError, match="left alone"):
            OutputFile(tmp_path / name)
    assert OutputFolder(tmp_path).free_name("a.json") == "a-2.json"


def test_a_kill_before_the_rename_or_inside_a_line_loses_no_record(tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    OutputFile(tmp_path / "a").write(b"old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(atomic, "_rename", killed)
        OutputFile(tmp_path / "a").write(b"new")
    with (tmp_path / LOG).open("ab") as log:
        log.write(b'\n["a", "12')
    for content in (b"newer", b"newest"):
        OutputFile(tmp_path / "a").write(content)
    assert (tmp_path / "a").read_bytes() == b"newest"


def test_the_walk_skips_our_output_and_keeps_the_users_files(tmp_path):
    put(tmp_path, "cat/1.png", "top.png", "runs/old/data.jsonl.gz", "runs/old/config.json", "runs/old/x.png")
    put(tmp_path, "runs/p/.normvit-predictions", "runs/p/overlays/1.jpg", "labels/1.png", "labels/notes.txt")
    mark_folder(tmp_path / "labels")
    OutputFolder(tmp_path / "runs/check").write("samples.png", b"ours")
    for name in ("samples.png", "overlays/cat/1.jpg", "overlays/2.jpg", "cat/1-grad-cam.png"):
        OutputFolder(tmp_path).write(name, b"ours")
    assert listing(tmp_path) == (["cat"], ["top.png"])
    assert list(walk_all(tmp_path)) == ["top.png", "cat/1.png"]
    put(tmp_path, "samples.png", "runs/mine.png")
    assert list(walk_all(tmp_path)) == ["samples.png", "top.png", "cat/1.png", "runs/mine.png"]


def test_an_output_folder_that_is_named_is_read(tmp_path):
    put(tmp_path, "labels/1.png", "labels/notes.txt")
    mark_folder(tmp_path / "labels")
    assert list(walk_all(tmp_path / "labels")) == ["1.png", "notes.txt"]
    for name in ("masks/1.png", "overlays/1.jpg"):
        OutputFolder(tmp_path / "out").write(name, b"ours")
    assert list(walk_all(tmp_path / "out")) == ["masks/1.png", "overlays/1.jpg"]
    put(tmp_path, "out/images/1.png")
    assert listing(tmp_path / "out") == (["images", "masks"], [])
    assert list(walk_all(tmp_path / "out")) == ["images/1.png"]


def test_the_unmarked_pictures_of_the_first_release_are_not_data(tmp_path):
    put(tmp_path, "runs/check/samples.png", "runs/study/loss.png", "runs/study/results.json")
    put(tmp_path, "check/samples.png", "cat/loss.png", "speed/bench.png", "speed/bench.json")
    assert [name for name in walk_all(tmp_path) if name.endswith(".png")] == ["cat/loss.png", "check/samples.png"]


def test_another_users_log_does_not_stop_a_write(tmp_path, monkeypatch):
    def refusing(path, *arguments, **options):
        if path.name == LOG:
            raise PermissionError
        return open(path, *arguments, **options)

    monkeypatch.setattr(type(tmp_path), "open", refusing)
    OutputFile(tmp_path / "a.csv").write(b"ours")
    assert (tmp_path / "a.csv").read_bytes() == b"ours"
