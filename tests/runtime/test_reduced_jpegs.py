"""A detector decodes a large JPEG at a reduced size, and gives its boxes in the pixels of the whole image."""

import numpy as np
import pytest
import tiny_models
from PIL import Image
from scipy.ndimage import center_of_mass

import normvit
from normvit.data.labels.dataset import objects_array
from normvit.data.labels.objects import Annotations, ObjectSplit
from normvit.data.sources.loose import LooseFiles
from normvit_runtime.images.reader import full_size, read_image


def photo(path, orientation=1):
    exif, colours = Image.Exif(), np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    exif[274] = orientation
    Image.fromarray(colours).resize((1403, 1030), Image.Resampling.BICUBIC).save(path, exif=exif)
    return path


def boxes(model, image):
    return np.array([found["box"] for found in model.predict(image, min_score=0.05)[0]["objects"]])


@pytest.mark.parametrize(("orientation", "size"), [(1, (1403, 1030)), (6, (1030, 1403))])
def test_scoring_a_run_and_its_file_see_the_same_pixels(tmp_path, orientation, size):
    path, file = photo(tmp_path / "a.jpg", orientation), tmp_path / "model.nvt"
    file.write_bytes(tiny_models.nvt("vibid-boxes", reduces_jpegs=True))
    model = normvit.load(tiny_models.saved(tmp_path / "run", "vibid-boxes", reduces_jpegs=True))
    found = boxes(model, path)
    np.testing.assert_allclose(boxes(normvit.load(file), path.read_bytes()), found, atol=0.1)
    assert 0 < np.abs(boxes(model, read_image(path))[0] - found[0]).max() < 5

    labels = Annotations(1, size, np.array([[0, 0, *size]], float), np.zeros(1, int), np.zeros(1, bool), None)
    split = ObjectSplit(LooseFiles(tmp_path), np.array(["a.jpg"]), objects_array([labels]))
    image, objects = split.read(0, model.pipeline.min_side)
    assert min(image.size) == 258 and objects.size == size and objects.boxes.tolist() == [[0, 0, *size]]
    scored = model.pipeline.predict(model.backend, [model.pipeline.prepare(image)])[0]
    np.testing.assert_equal([each.box for each in scored.objects], found)
    assert split.read(0, 256)[0].size == size


@pytest.mark.parametrize(
    ("name", "changes"),
    [("a.jpg", {}), ("a.png", {"reduces_jpegs": True}), ("a.jpg", {"reduces_jpegs": True, "tile": 1024})],
)
def test_earlier_models_other_formats_and_tiles_keep_every_pixel(tmp_path, name, changes):
    model, path = normvit.load(tiny_models.saved(tmp_path / "run", "vibid-boxes", **changes)), photo(tmp_path / name)
    np.testing.assert_equal(boxes(model, path), boxes(model, np.asarray(read_image(path))))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_sides_that_the_reduction_does_not_divide_shift_nothing(tmp_path, orientation):
    pipeline = normvit.load(tiny_models.saved(tmp_path / "run", "vibid-boxes", reduces_jpegs=True)).pipeline
    path, exif, pixels = tmp_path / "a.jpg", Image.Exif(), np.zeros((2049, 2561), np.uint8)
    exif[274], pixels[1600:1920, 2080:2400] = orientation, 255
    Image.fromarray(pixels).save(path, exif=exif)

    def centre(image):
        (weights, _, _), (width, height) = pipeline.resized(image).pixels.T.astype(float), full_size(image)
        return (np.array(center_of_mass(weights)) + 0.5) / weights.shape * (width, height)

    reduced = read_image(path, pipeline.min_side)
    assert max(reduced.size) == 321
    np.testing.assert_allclose(centre(reduced), centre(read_image(path)), atol=1)
