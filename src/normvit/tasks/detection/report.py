"""A detector's part of the report: precision-recall curves, missed objects and false alarms."""

import functools
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from normvit.data.batches.sampler import rank_within_class
from normvit.plots.precision_recall import Curve, precision_recall
from normvit.plots.sections import Example, Gallery, Section
from normvit.tasks.detection.metrics import LEAST_IOU, Scene, precisions
from normvit.tasks.detection.thresholds import match, scores_at
from normvit.tasks.task import ScoredImages
from normvit_runtime.drawing import overlays

_SHOWN, _THUMBNAIL = 18, 164
# A thumbnail's side over its object's, and the least that it covers.
_CONTEXT, _LEAST_SIDE = 2.5, 64


class Mistake(NamedTuple):
    """A missed object or a false alarm."""

    image: int
    label: int
    bbox: list[float]
    # None for a missed object.
    score: float | None


def mistakes(image: int, scene: Scene, thresholds: Sequence[float]) -> tuple[list[Mistake], list[Mistake]]:
    """Return an image's misses and false alarms at each class's threshold."""
    found = [entry for entry in scene.found if entry["score"] >= thresholds[entry["category_id"]]]
    matching = match(scene._replace(found=found))
    misses, false_alarms = (
        [Mistake(image, entry["category_id"], entry["bbox"], entry.get("score")) for entry in compress(side, is_wrong)]
        for side, is_wrong in ((scene.truth, matching.is_missed), (found, matching.is_false_alarm))
    )
    return misses, false_alarms


def sections(scored: ScoredImages, classes: Sequence[str], thresholds: Sequence[float]) -> list[Section]:
    each = [mistakes(index, scene, thresholds) for index, scene in scored.outcomes.items()]
    misses, false_alarms = ([mistake for pair in each for mistake in pair[side]] for side in (0, 1))
    misses.sort(key=lambda miss: -miss.bbox[2] * miss.bbox[3])
    false_alarms.sort(key=lambda alarm: -(alarm.score or 0))
    curves = _curves(list(scored.outcomes.values()), classes, thresholds)
    rule = f"at each class's threshold and an IoU of {LEAST_IOU}"
    return [
        *precision_recall(curves, "AP50", f"Of boxes, at an IoU of {LEAST_IOU}. The dot marks the class's threshold."),
        _gallery("Misses", f"{rule}, the largest of each class first.", misses, scored, classes),
        _gallery(
            "False alarms",
            f"{rule}, the surest of each class first. Some may lack a label.",
            false_alarms,
            scored,
            classes,
        ),
    ]


def _curves(scenes: list[Scene], classes: Sequence[str], thresholds: Sequence[float]) -> list[Curve]:
    lines, curves = precisions(scenes, len(classes), "bbox")[0].T, []
    for line, (name, row) in zip(lines, scores_at(scenes, classes, thresholds).per_class.items(), strict=True):
        if row["recall"] is not None:
            point = None if row["precision"] is None else (row["recall"], row["precision"])
            curves.append(Curve(name, float(line.mean()), np.linspace(0, 1, len(line)), line, point, row["threshold"]))
    return curves


def _gallery(title: str, rule: str, found: list[Mistake], scored: ScoredImages, classes: Sequence[str]) -> Section:
    """Return a section with close-ups of mistakes. Classes alternate, so that a rare one's show too."""
    if not found:
        return Section(title, ["There are none."])
    order = np.argsort(rank_within_class(np.array([mistake.label for mistake in found])), kind="stable")
    shown = [found[index] for index in order[:_SHOWN]]
    read = functools.lru_cache(1)(lambda index: scored.images.read(index, None)[0])
    # In the order of their images, so that a large one is decoded once.
    pictures = {i: _close_up(read(m.image), m) for i, m in sorted(enumerate(shown), key=lambda item: item[1].image)}
    examples = [
        Example.of(
            pictures[index],
            _THUMBNAIL,
            scored.images.files[mistake.image],
            classes[mistake.label] + ("" if mistake.score is None else f" {mistake.score:.2f}"),
            "{2:.0f} x {3:.0f} px at {0:.0f}, {1:.0f}".format(*mistake.bbox),
        )
        for index, mistake in enumerate(shown)
    ]
    return Section(title, [f"{len(shown)} of {len(found):,} {rule}", Gallery(examples, _THUMBNAIL)])


def _close_up(image: Image.Image, mistake: Mistake) -> Image.Image:
    """Return a thumbnail of the area around a mistake, with its box drawn."""
    x, y, width, height = mistake.bbox
    side = round(min(max(_CONTEXT * width, _CONTEXT * height, _LEAST_SIDE), max(image.size)))
    # Inside the image as far as it fits.
    left = round(min(max(x + (width - side) / 2, 0), max(image.width - side, 0)))
    top = round(min(max(y + (height - side) / 2, 0), max(image.height - side, 0)))
    part, zoom = (
        image.crop((left, top, min(left + side, image.width), min(top + side, image.height))),
        _THUMBNAIL / side,
    )
    canvas = part.resize((max(1, round(part.width * zoom)), max(1, round(part.height * zoom))))
    box = [zoom * value for value in (x - left, y - top, x + width - left, y + height - top)]
    ImageDraw.Draw(canvas).rectangle(box, outline=overlays.colour(mistake.label), width=2)
    return canvas
