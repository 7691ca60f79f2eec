"""Lazy feeds, arrays and video, through a model that needs no training: it gives the brightest channel."""

import contextlib
import itertools
import json
import weakref
from fractions import Fraction

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from normvit_runtime import NormvitError, video
from normvit_runtime.card import Card
from normvit_runtime.files.listing import walk_all
from normvit_runtime.images.pixels import Decoding
from normvit_runtime.predictor import Predictor
from normvit_runtime.read_options import ReadOptions
from normvit_runtime.tasks.pipelines import pipeline_for

CLASSES = ["red", "green", "blue"]


def brightest(task="classification", scale=None):
    card = Card(task=task, architecture="a", classes=CLASSES, ids=[0, 1, 2], preprocessing={"size": 32})
    card.read_options = ReadOptions(decoding=Decoding(scale))
    return Predictor(pipeline_for(card), lambda x: {"logits": x.mean((2, 3)) if task == "classification" else x})


def flat(channel, shape=(30, 40)):
    return np.broadcast_to(np.eye(3, dtype=np.uint8)[channel % 3] * 220, (*shape, 3)).copy()


def test_an_endless_feed_is_answered_frame_by_frame_and_keeps_no_frame():
    made = []

    def camera():
        for number in itertools.count():
            made.append(weakref.ref(frame := flat(number)))
            yield frame

    for number, result in enumerate(itertools.islice(brightest().stream(camera()), 20)):
        assert (result["label"], len(made)) == (CLASSES[number % 3], number + 1)
        assert sum(frame() is not None for frame in made) <= 2


@pytest.mark.parametrize("kind", ["array", "tensor", "pil"])
@pytest.mark.parametrize("method", ["predict", "stream"])
def test_frames_in_one_buffer_each_get_their_own_answer_and_overlay(tmp_path, kind, method):
    array, image = flat(0), Image.new("RGB", (40, 30))
    buffer = {"array": array, "tensor": torch.from_numpy(array).permute(2, 0, 1), "pil": image}[kind]

    def camera():
        for number in range(6):
            array[:] = flat(number)
            image.frombytes(array.tobytes())
            yield buffer

    results = list(getattr(brightest(), method)(camera(), batch_size=4, out=tmp_path))
    assert [result["label"] for result in results] == CLASSES * 2
    assert [np.argmax(Image.open(result["overlay"]).getpixel((39, 29))) for result in results] == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("dtype", "white", "scale"),
    [("uint16", 4095, None), ("uint16", 900, (0, 4095)), ("float32", 1, None), ("float32", 300, (-50, 400))],
)
@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3), (520, 600, 3)])
def test_deep_arrays_and_tensors_give_their_files_scores(tmp_path, dtype, white, scale, shape):
    values = (np.random.default_rng(0).random(shape) ** 2 * white).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb" if len(shape) == 3 else "minisblack")
    tensor = torch.from_numpy(values).movedim(-1, 0) if len(shape) == 3 else torch.from_numpy(values)
    file, *others = brightest(scale=scale).predict([tmp_path / "a.tif", values, tensor])
    assert [other["top"] for other in others] == [file["top"]] * 2


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("classification", {}),
        ("classification", {"crop_pct": 0.9}),
        ("classification", {"resize": "squash", "crop_pct": 0.9}),
        ("classification", {"resize": "pad"}),
        ("segmentation", {"resize": "fit"}),
        ("segmentation", {"resize": "fit", "tile": 24, "max_zoom": 1}),
    ],
)
def test_an_array_gives_the_model_the_same_input_as_its_picture(task, steps):
    card = Card(task=task, architecture="a", classes=CLASSES, ids=[0, 1, 2], preprocessing={"size": 32} | steps)
    pipeline, rng = pipeline_for(card), np.random.default_rng(0)

    def inputs_for(image):
        seen = []
        Predictor(pipeline, lambda x: seen.append(x) or brightest(task).backend(x)).predict(image)
        return np.stack(seen)

    for shape in [(32, 32), (20, 32), (32, 20), (31, 31), (33, 32), (16, 20)]:
        pixels = rng.integers(0, 256, (*shape, 3), np.uint8)[..., ::-1]
        np.testing.assert_array_equal(inputs_for(pixels), inputs_for(Image.fromarray(pixels)), strict=True)


def test_a_files_bytes_give_that_files_answer_or_an_error(tmp_path):
    (exif := Image.Exif())[274] = 6
    pixels = np.random.default_rng(0).integers(0, 256, (600, 1100, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.jpg", exif=exif)
    file, upload, cut, empty = brightest().predict([path, path.read_bytes(), path.read_bytes()[:5000], b""])
    assert upload == file | {"path": None} == brightest().predict(path.read_bytes())[0]
    assert "truncated" in cut["error"] and "empty" in empty["error"]
    assert Image.open(brightest().predict(path.read_bytes(), out=tmp_path)[0]["overlay"]).size == (600, 1100)


def test_floats_that_a_16_bit_model_would_see_as_black_are_refused():
    with pytest.raises(NormvitError, match="from 0 to 4095"):
        brightest(scale=(0, 4095)).predict(flat(0) / 255)


def clip(path, rotation=0):
    """Five frames at uneven times, red, green and blue in turn, with a white top left corner."""
    av = pytest.importorskip("av")
    with av.open(path, "w") as target:
        stream = target.add_stream("h264", 10, width=64, height=48, time_base=Fraction(1, 100))
        stream.codec_context.time_base = Fraction(1, 100)
        stream.set_display_rotation(rotation)
        for number, tick in enumerate([0, 10, 20, 50, 55]):
            (pixels := flat(number, (48, 64)))[:16, :16] = 255
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = tick, Fraction(1, 100)
            target.mux(stream.encode(frame))
        target.mux(stream.encode())
    return path


def test_a_video_gives_each_frame_with_its_time_and_is_drawn_as_a_video(tmp_path):
    path, times = clip(tmp_path / "a.mp4"), [0, 0.1, 0.2, 0.5, 0.55]
    for _ in range(2):
        results = brightest().predict(path, out=tmp_path / "out")
    assert [(r["frame"], r["time"], r["label"]) for r in results] == [
        (n, t, CLASSES[n % 3]) for n, t in enumerate(times)
    ]
    drawn = list(video.read(results[0]["overlay"]))
    assert [frame.time for _, frame in drawn] == pytest.approx(times)
    assert all(
        np.abs(image.getpixel((60, 44)) - flat(frame.number)[0, 0].astype(int)).max() < 8 for image, frame in drawn
    )
    assert json.dumps(results)


@pytest.mark.parametrize(("rotation", "corner"), [(0, (4, 4)), (-90, (43, 4)), (90, (4, 59)), (180, (59, 43))])
def test_a_phones_rotation_is_applied(tmp_path, rotation, corner):
    path = clip(tmp_path / "a.mov", rotation)
    assert min(next(video.read(str(path)))[0].getpixel(corner)) > 240
    results = brightest("segmentation").predict(path, out=tmp_path)
    assert len({r["mask_path"] for r in results}) == 5
    assert results[0]["mask"].shape == ((64, 48) if rotation % 180 else (48, 64))
    assert next(video.read(results[0]["overlay"]))[0].size == results[0]["mask"].shape[::-1]


def test_a_damaged_video_or_a_playlist_is_named(tmp_path):
    good = clip(tmp_path / "good.mp4")
    (tmp_path / "half.mp4").write_bytes(good.read_bytes()[:600])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    results = brightest().predict(tmp_path)
    assert ["damaged" in result.get("error", "") for result in results] == [False] * 5 + [True] * 2


def test_any_file_name_gets_its_own_outputs_and_outputs_are_never_inputs(tmp_path):
    names = ["a.jpg", "a.png", "a.png.jpg", "x" * 250 + ".png", "é" * 125 + "1.png", "é" * 125 + "2.png"]
    for number, name in enumerate(names):
        Image.fromarray(flat(number)).save(tmp_path / name)
    model = brightest("segmentation")
    model.predict(tmp_path, out=tmp_path, yolo=tmp_path / "y", labelme=tmp_path / "l")
    for given in (tmp_path, tmp_path / "**/*.*", tmp_path / "*"):
        results = model.predict(given, out=tmp_path)
        assert len(results) == len({result["mask_path"] for result in results}) == len(names)
    assert len(list(tmp_path.glob("y/labels/*"))) == len(list(tmp_path.glob("l/*.json"))) == len(names)


def test_a_corrected_mask_stops_the_command_before_it_writes_anything(tmp_path):
    results = brightest("segmentation").predict([flat(0), flat(1)], out=tmp_path)
    Image.new("L", (40, 30), 2).save(results[1]["mask_path"])
    with pytest.raises(NormvitError, match=r"image-1\.png .* left alone"):
        brightest("segmentation").predict([flat(1), flat(1)], out=tmp_path)
    assert [Image.open(result["mask_path"]).getpixel((0, 0)) for result in results] == [0, 2]


@pytest.mark.parametrize("suffix", [".tar.gz", ".ZIP", ".7z", ".parquet"])
def test_an_archive_is_to_be_unpacked(tmp_path, suffix):
    (archive := tmp_path / f"photos{suffix}").write_text("packed")
    for given in (archive, tmp_path, tmp_path / "*"):
        with pytest.raises(NormvitError, match=r"predict takes loose images\. Unpack"):
            brightest().predict(given)
    Image.fromarray(flat(0)).save(photo := tmp_path / "a.png")
    assert [result["path"] for result in brightest().predict(tmp_path)] == [str(photo)]
    assert "Unpack" in brightest().predict([photo, archive])[1]["error"]


@pytest.mark.parametrize(("writer", "label"), [("yolo", "labels/image-0.txt"), ("labelme", "image-0.json")])
@pytest.mark.parametrize("change", ["edit", "add", "delete"])
def test_predicted_labels_become_data_once_the_user_changes_them(tmp_path, writer, label, change):
    brightest("segmentation").predict([flat(0), flat(1)], **{writer: (folder := tmp_path / "batch")})
    (folder / ".DS_Store").touch()
    assert not list(walk_all(tmp_path))
    if change == "delete":
        (folder / label).unlink()
    else:
        (folder / (label if change == "edit" else "mine.png")).write_text("the user's")
    assert sum(name.endswith(("image-0.png", "image-1.png")) for name in walk_all(tmp_path)) == 2


def test_a_video_that_is_left_early_keeps_the_frames_that_were_drawn(tmp_path):
    path = clip(tmp_path / "a.mp4")
    with contextlib.closing(brightest().stream(path, out=tmp_path / "early")) as results:
        _, second = itertools.islice(results, 2)
    assert len(list(video.read(second["overlay"]))) == 2
    (bad := tmp_path / "bad.jpg").write_text("damaged")
    with pytest.raises(NormvitError, match=r"bad\.jpg"):
        brightest().predict([path, bad], out=tmp_path / "strict", strict=True, batch_size=1)
    assert len(list(video.read(str(tmp_path / "strict/overlays/a.mp4")))) == 5


def test_a_video_that_cannot_be_written_is_an_error_and_leaves_no_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    path = clip(tmp_path / "a.mp4")
    monkeypatch.setattr(video, "writing", lambda *_: contextlib.nullcontext(full))
    with pytest.raises(NormvitError, match="No space left"):
        brightest().predict(path, out=tmp_path / "out")
    assert not list(tmp_path.glob("out/overlays/*"))


def test_stream_names_the_outputs_of_any_collection_of_paths_as_a_lists(tmp_path):
    paths = dict.fromkeys(tmp_path / name / "1.png" for name in ("cat", "dog"))
    for path in paths:
        path.parent.mkdir()
        Image.fromarray(flat(0)).save(path)
    overlays = [result["overlay"] for result in brightest().stream(paths, out=tmp_path / "out")]
    assert overlays == [str(tmp_path / "out/overlays" / name / "1.jpg") for name in ("cat", "dog")]


def test_a_translucent_picture_as_floats_gives_its_files_scores(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 200, (20, 30, 4), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    file, floats = brightest().predict([tmp_path / "a.png", pixels / 255])
    assert floats["top"] == file["top"]


def test_an_array_and_a_file_never_share_an_output(tmp_path):
    Image.fromarray(flat(0)).save(path := tmp_path / "image-1.png")
    results = brightest("segmentation").predict([path, flat(1)], out=tmp_path / "out")
    assert [Image.open(result["mask_path"]).getpixel((0, 0)) for result in results] == [0, 1]
