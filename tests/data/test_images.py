import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageFile

from normvit_runtime.errors import UnreadableImage
from normvit_runtime.files.listing import is_image, walk_all
from normvit_runtime.images.reader import read_image

RAMP = np.tile(np.arange(256), (4, 1))


def reread(image, path, **options):
    image.save(path, **options)
    return np.asarray(read_image(path)).astype(int)


@pytest.mark.parametrize("suffix", ["JPG", "jpeg", "Png", "webp", "TIF", "bmp", "gif", "avif"])
def test_every_format_in_any_case(tmp_path, suffix):
    pixels = reread(Image.new("RGB", (9, 7), (200, 40, 90)), tmp_path / f"a.{suffix}")
    assert pixels.shape == (7, 9, 3) and np.abs(pixels - (200, 40, 90)).max() <= 4
    assert list(filter(is_image, walk_all(tmp_path))) == [f"a.{suffix}"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize(
    ("orientation", "corner"),
    [(1, (0, 0)), (2, (0, -1)), (3, (-1, -1)), (4, (-1, 0)), (5, (0, 0)), (6, (0, -1)), (7, (-1, -1)), (8, (-1, 0))],
)
def test_exif_orientation(tmp_path, suffix, orientation, corner):
    image, exif = Image.new("RGB", (48, 32)), Image.Exif()
    image.paste("white", (0, 0, 16, 16))
    exif[0x0112] = orientation
    pixels = reread(image, tmp_path / f"a.{suffix}", exif=exif)
    assert pixels.shape[:2] == ((48, 32) if orientation > 4 else (32, 48)) and pixels[corner].min() > 240


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        ((RAMP * 257).astype(np.uint16), "png"),
        ((RAMP * 256).astype(np.uint16), "tif"),
        ((RAMP * 257).astype(">u2"), "tif"),
        ((RAMP * 16).astype(np.uint16), "png"),
        ((RAMP * 257).astype(np.int32), "tif"),
        ((RAMP / 255).astype(np.float32), "tif"),
    ],
)
def test_a_deep_ramp_is_an_8_bit_ramp(tmp_path, values, suffix):
    assert np.abs(reread(Image.fromarray(values), tmp_path / f"a.{suffix}")[..., 1] - RAMP).max() <= 1


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_red_is_red(tmp_path, suffix):
    assert (
        np.abs(reread(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), tmp_path / f"a.{suffix}") - (255, 0, 0)).max() <= 2
    )


def test_transparency_lies_on_white(tmp_path):
    assert reread(Image.new("RGBA", (1, 1), (255, 0, 0, 128)), tmp_path / "a.png").tolist() == [[[255, 127, 127]]]
    assert (reread(Image.new("LA", (2, 2), (0, 0)), tmp_path / "a.png") == 255).all()
    assert (reread(Image.new("P", (2, 2), 0), tmp_path / "a.gif", transparency=0) == 255).all()


@pytest.mark.parametrize("suffix", ["gif", "png", "tif", "webp"])
def test_the_first_frame_is_read(tmp_path, suffix):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    assert (
        np.abs(reread(first, tmp_path / f"a.{suffix}", save_all=True, append_images=[second]) - (255, 0, 0)).max() < 5
    )


@pytest.mark.parametrize("lenient", [False, True])
def test_half_a_jpeg_is_named(tmp_path, monkeypatch, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    path = tmp_path / "half.jpg"
    Image.effect_noise((200, 200), 50).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableImage, match=r"half\.jpg"):
        read_image(path)


def test_a_header_over_the_pixel_limit_is_refused_unread(tmp_path):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(UnreadableImage, match="256 megapixels"):
        read_image(path)


def test_a_large_jpeg_is_decoded_at_a_size_that_is_enough(tmp_path):
    Image.linear_gradient("L").resize((2400, 1600)).save(tmp_path / "a.jpg")
    assert read_image(tmp_path / "a.jpg", 300).size == (600, 400)


def test_every_awkward_file_reads_and_the_exif_set_agrees(real_data):
    root = real_data("awkward")
    images = {name: read_image(root / name) for name in filter(is_image, walk_all(root))}
    assert len(images) > 30 and {image.mode for image in images.values()} == {"RGB"}
    landscapes = [np.asarray(image.resize((30, 20)), float) for name, image in images.items() if "Landscape" in name]
    assert len(landscapes) >= 8 and max(np.abs(x - landscapes[0]).mean() for x in landscapes) < 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "gif", "ppm"])
def test_pillows_own_pixel_limit_is_neither_changed_nor_applied(tmp_path, monkeypatch, suffix):
    assert Image.MAX_IMAGE_PIXELS == 1024**3 // 4 // 3
    Image.new("RGB", (40, 30), "white").save(path := tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with ThreadPoolExecutor(4) as pool:
        assert [image.getextrema()[0] for image in pool.map(read_image, [path] * 8)] == [(255, 255)] * 8
