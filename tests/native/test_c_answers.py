"""The C library gives the Python runtime's answers for the same file and pixels."""

import numpy as np
import pytest
import tiny_models
from native import c_library
from native.c_library import picture
from pycocotools import mask as rle

import normvit_runtime
from normvit_runtime import kernels

# Widths and heights. A classifier first reduces an image whose short side is 512 or more.
ODD = [(1, 1), (2, 1), (32, 32), (64, 64), (33, 31), (36, 50), (65, 64), (97, 41), (47, 150), (211, 163)]
EXTREME = [(1, 900), (900, 1), (3, 20_001), (20_001, 2), (511, 600), (513, 515), (1301, 1025), (770, 2000)]


@pytest.fixture
def answers(tmp_path):
    """Yields both runtimes' answers for each size."""
    c_library.library_file()

    def each(name, card, sizes, min_score=None, **options):
        (path := tmp_path / "model.nvt").write_bytes(tiny_models.nvt(name, **card))
        python = normvit_runtime.load(path, **options)
        c = c_library.Model(path, **options, **{} if min_score is None else {"min_score": min_score})
        assert [name.decode() for name in c.info.class_names[: c.info.class_count]] == python.classes
        assert c.info.class_ids[: c.info.class_count] == (python.card.ids or [0, 1, 2])
        assert c.info.img_size == python.card.preprocessing.size
        for pixels in map(picture, sizes):
            yield c.predict(pixels), next(python.results(pixels, min_score=min_score)).prediction

    return each


@pytest.mark.parametrize(
    ("card", "options"),
    [
        ({"crop_pct": 0.875}, {}),
        ({"crop_pct": 1, "interpolation": "bilinear", "int8": True}, {}),
        ({"crop_pct": 0.7}, {"img_size": 101}),
        ({"resize": "squash"}, {}),
        ({"resize": "pad", "mean": (0.5, 0.1, 0.9)}, {"img_size": 45}),
    ],
)
def test_classes(answers, card, options):
    for c, python in answers("mvformer", card, ODD + EXTREME, **options):
        assert c["labels"] == python.indices
        assert [c["scores"][label] for label in c["labels"]] == pytest.approx(python.scores, rel=1e-6)


@pytest.mark.parametrize("instruction_set", kernels.instruction_sets())
def test_labels_with_each_instruction_set(answers, instruction_set, monkeypatch):
    if instruction_set == "portable" and "neon" in kernels.instruction_sets():
        pytest.skip("on ARM the C library has only NEON")
    monkeypatch.setenv("NORMVIT_ISA", instruction_set)
    chosen = set()
    for min_score in (None, 0, 0.6):
        for c, python in answers("vibid-multilabel", {"int8": True}, ODD, min_score):
            assert c["labels"] == python.chosen
            assert c["scores"] == pytest.approx(python.scores, rel=1e-6)
            chosen.add(tuple(c["labels"]))
    assert len(chosen) > 1


@pytest.mark.parametrize("path", sorted(c_library.ROOT.glob("tests/formats/nvt1/*.nvt")), ids=lambda path: path.stem)
def test_saved_files(path):
    """C reads a file's binary card and Python its JSON one, so this also holds those two equal."""
    python, c = normvit_runtime.load(path), c_library.Model(path)
    for pixels in map(picture, [(97, 85), (40, 150)]):
        found, wanted = c.predict(pixels), next(python.results(pixels)).prediction
        if python.card.task == "detection":
            assert [entry[:3] for entry in found["objects"]] == [
                (entry.label, entry.score, np.float32(entry.box).tolist()) for entry in wanted.objects
            ]
        elif python.card.task == "segmentation":
            assert found["mask"] == wanted.indices.astype(np.uint16).tobytes()
        else:
            assert found["labels"] == (wanted.chosen if python.card.task == "multilabel" else wanted.indices)
            assert sorted(found["scores"]) == pytest.approx(sorted(wanted.scores), rel=1e-6)


TILED = {"tile": 48, "max_zoom": 64 / 48}
# The last is blended in strips.
TILED_SIZES = [*ODD, (1, 200), (200, 1), (49, 48), (85, 85), (700, 50)]
DENSE = [
    ({}, {}, ODD + EXTREME[:5]),
    ({"short_side": 40}, {"img_size": 90}, ODD),
    ({}, {"tile": 100}, [(100, 100), (101, 37), (260, 177)]),
    (TILED, {}, TILED_SIZES),
    (TILED | {"short_side": 50}, {"tile": 33}, ODD[:-1]),
    (TILED, {"tile": 60, "img_size": 40}, ODD),
    (TILED, {"tile": "none"}, ODD),
    (TILED, {"tile": "none", "img_size": 50}, ODD),
]


@pytest.mark.parametrize(("card", "options", "sizes"), DENSE)
def test_masks(answers, card, options, sizes):
    seen = set()
    for c, python in answers("mvformer-segmenter", card, sizes, **options):
        np.testing.assert_array_equal(np.frombuffer(c["mask"], np.uint16), python.indices.ravel())
        seen.update(np.unique(python.indices))
    assert len(seen) > 1


@pytest.mark.parametrize(
    ("name", "card", "options", "sizes"),
    [
        *(("mvformer-masks", card, options | {"min_score": 0}, sizes) for card, options, sizes in DENSE),
        ("mvformer-masks", TILED | {"has_masks": False, "details": {"thresholds": [0.06, 0.2, 0.1]}}, {}, TILED_SIZES),
        ("mvformer-masks", TILED | {"max_objects": 30}, {"nms_iou": 0.8, "min_score": 0.15}, ODD),
        ("mvformer-masks", {"nms_iou": 0.3}, {"max_objects": 3, "tile": 40, "min_score": 0.1}, ODD),
        ("vibid-boxes", TILED, {"min_score": 0}, ODD),
    ],
)
@pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools' own
def test_objects(answers, name, card, options, sizes):
    count = 0
    for c, python in answers(name, card, sizes, **options):
        masks = [found.mask and np.packbits(rle.decode(found.mask)).tobytes() for found in python.objects]
        assert c["objects"] == [
            (found.label, found.score, np.float32(found.box).tolist(), mask)
            for found, mask in zip(python.objects, masks, strict=True)
        ]
        assert c["reached_max_objects"] == (python.warning() is not None)
        count += len(masks)
    assert count > len(sizes)
