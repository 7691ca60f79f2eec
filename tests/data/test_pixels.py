"""One scale for a set, colour profiles, and fourth bands."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from layout_writers import encoded, write
from PIL import Image, ImageCms

from normvit.data.opening.layouts import open_dataset
from normvit_runtime.images.pixels import Decoding
from normvit_runtime.images.reader import decode_image, read_image

RAMP = np.tile(np.linspace(0, 1, 256), (4, 1))


def seen(path):
    return np.asarray(read_image(path), int)


def test_one_scale_serves_the_set_and_then_any_other(tmp_path):
    for name, top in (("a", 4000), ("b", 4200)):
        write(tmp_path / f"set/{name}/0.png", encoded(np.array([[0, 3000, top]], np.uint16)))
    dataset = open_dataset(tmp_path / "set")
    assert [dataset.splits["all"].image(i).getpixel((1, 0))[0] for i in range(2)] == [93, 93]
    write(tmp_path / "other/a/0.png", encoded(np.array([[0, 3000]], np.uint16)))
    assert (
        open_dataset(tmp_path / "other", read_options=dataset.read_options).splits["all"].image(0).getpixel((1, 0))[0]
        == 93
    )


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize(("low", "high", "hole"), [(0, 1, -9999), (290, 310, np.nan), (-5, 40, -3.4e38), (0, 255, 0)])
@pytest.mark.parametrize("bands", [1, 3])
def test_floats_fill_the_range_without_their_no_data(tmp_path, kind, low, high, hole, bands):
    values = np.dstack([low + RAMP * (high - low)] * bands).squeeze().astype(kind)
    values[0, 0] = hole
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb" if bands == 3 else "minisblack")
    assert np.abs(seen(tmp_path / "a.tif")[..., 1] - RAMP * 255).max() <= 1


def test_twelve_bits_of_colour_in_a_16_bit_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([RAMP * 4095] * 3).astype(np.uint16), photometric="rgb")
    assert np.abs(seen(tmp_path / "a.tif")[..., 0] - RAMP * 255).max() <= 1


@pytest.mark.parametrize(
    ("fourth", "tags", "wanted"),
    [([10, 10], {33550: (0.6, 0.6, 0.0)}, [20, 50, 90]), ([10, 90], {}, [20, 50, 90]), ([0, 255], {}, [255] * 3)],
)
def test_only_alpha_is_used_as_alpha(tmp_path, fourth, tags, wanted):
    pixels = np.array([[(20, 50, 90, value) for value in fourth]], np.uint8)
    assert seen(write(tmp_path / "a.tif", encoded(pixels, "TIFF", tiffinfo=tags)))[0, 0].tolist() == wanted


def test_a_colour_profile_is_honoured_except_by_a_run_that_never_saw_it(tmp_path):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    plain = write(tmp_path / "srgb.png", encoded(Image.new("RGB", (2, 2), (200, 90, 30)), icc_profile=bytes(profile)))
    # A profile whose red is sRGB's green, and whose green is its red.
    red, green = (profile.index(tag, 132) + 4 for tag in (b"rXYZ", b"gXYZ"))
    offsets = [struct.unpack_from(">I", profile, at)[0] for at in (red, green)]
    struct.pack_into(">I", profile, red, offsets[1]), struct.pack_into(">I", profile, green, offsets[0])
    path = write(tmp_path / "a.png", encoded(Image.new("RGB", (2, 2), (200, 90, 30)), icc_profile=bytes(profile)))
    assert np.abs(seen(path) - (90, 200, 30)).max() <= 2 and (seen(plain) == (200, 90, 30)).all()
    assert decode_image(path, None, Decoding(rules="v1")).getpixel((0, 0)) == (200, 90, 30)


def deep_file(path, values):
    """Write 16-bit values in (H, W, bands) as a PNG or a PPM, neither of which Pillow can."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    (height, width, bands), values = values.shape, values.astype(">u2")
    if path.suffix == ".ppm":
        return write(path, f"P6 {width} {height} 65535\n".encode() + values.tobytes())
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[bands], 0, 0, 0))
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    return write(path, b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize(("name", "bands"), [("a.png", 2), ("a.png", 3), ("a.png", 4), ("a.ppm", 3)])
def test_16_bit_colour_is_scaled_as_grey_is_and_older_models_keep_their_pixels(tmp_path, name, bands, white):
    shown, alpha = np.dstack([RAMP, RAMP / 2, RAMP / 4] if bands > 2 else [RAMP]), np.full(RAMP.shape, 65535)
    alpha[0] = 0
    path = deep_file(tmp_path / name, np.dstack([shown * white, alpha])[..., :bands].round())
    assert np.abs(seen(path) - shown * 255)[1:].max() <= 1
    assert (seen(path)[0] == 255).all() == (bands != 3)
    for rules in ("v1", "v2"):
        pixels = np.asarray(decode_image(path, None, Decoding(rules=rules)))
        assert np.array_equal(pixels[1:], np.asarray(Image.open(path).convert("RGB"))[1:])


def test_a_ppm_is_white_at_its_own_maximum(tmp_path):
    assert seen(write(tmp_path / "a.ppm", b"P3 1 1 1023 1023 512 0")).tolist() == [[[255, 128, 0]]]


@pytest.mark.parametrize(
    ("low", "high", "spots", "scale"),
    [
        (29000, 30000, [0], (29000, 30000)),
        (29000, 30000, [0, 65535, 65000, 30500], (29000, 30500)),
        (0, 4000, [65535], (0, 4095)),
        # Bright stars that grade into the sky are no outliers, nor are spots on a flat ground.
        (100, 400, [900, 2000, 5000, 12000], (0, 16383)),
        (0, 0, [60000], (0, 65535)),
    ],
)
def test_dead_and_hot_pixels_do_not_set_the_scale(tmp_path, low, high, spots, scale):
    for name in "ab":
        pixels = np.linspace(low, high, 64 * 64).astype(np.uint16).reshape(64, 64)
        pixels[5, : len(spots)] = spots
        write(tmp_path / name / "0.png", encoded(pixels))
    assert open_dataset(tmp_path).read_options.decoding.scale == scale
