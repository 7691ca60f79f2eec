"""A detector's part of the report: precision-recall curves, missed objects and false alarms."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from normvit.data.batches.sampler import rank_within_class
from normvit.plots.precision_recall import Curve, precision_recall
from normvit.plots.sections import Example, Gallery, Section
from normvit.tasks.detection.metrics import LEAST_IOU, Scene, overlaps, precisions
from normvit.tasks.task import ScoredImages
from normvit_runtime.drawing import overlays
from normvit_runtime.tasks.prediction import MIN_SCORE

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


def mistakes(image: int, scene: Scene) -> tuple[list[Mistake], list[Mistake]]:
    """Return an image's misses and false alarms at `predict`'s threshold, matched by COCO's rules."""
    scene = scene._replace(found=[entry for entry in scene.found if entry["score"] >= MIN_SCORE])
    labels = np.array([entry["category_id"] for entry in scene.truth], int)
    is_crowd = np.array([entry["iscrowd"] for entry in scene.truth], bool)
    is_missed, false_alarms = ~is_crowd, []
    for entry, row in zip(scene.found, overlaps(scene), strict=True):
        fits = (row >= LEAST_IOU) & (labels == entry["category_id"])
        if (fits & is_missed).any():
            is_missed[np.argmax(row * (fits & is_missed))] = False
        elif not (fits & is_crowd).any():
            false_alarms.append(Mistake(image, entry["category_id"], entry["bbox"], entry["score"]))
    misses = [Mistake(image, int(labels[i]), scene.truth[i]["bbox"], None) for i in np.flatnonzero(is_missed)]
    return misses, false_alarms


def sections(scored: ScoredImages, classes: Sequence[str]) -> list[Section]:
    each = [mistakes(index, scene) for index, scene in scored.outcomes.items()]
    misses, false_alarms = ([mistake for pair in each for mistake in pair[side]] for side in (0, 1))
    misses.sort(key=lambda miss: -miss.bbox[2] * miss.bbox[3])
    false_alarms.sort(key=lambda alarm: -(alarm.score or 0))
    curves = _curves(list(scored.outcomes.values()), classes, misses, false_alarms)
    rule = f"at a score of {MIN_SCORE} and an IoU of {LEAST_IOU}"
    return [
        *precision_recall(curves, "AP50", f"Of boxes. The dot is {rule}."),
        _gallery("Misses", f"{rule}, the largest of each class first.", misses, scored, classes),
        _gallery("False alarms", f"{rule}, the surest first. Some may lack a label.", false_alarms, scored, classes),
    ]


def _curves(scenes: list[Scene], classes: Sequence[str], misses: list[Mistake], alarms: list[Mistake]) -> list[Curve]:
    counts = Counter(entry["category_id"] for scene in scenes for entry in scene.truth if not entry["iscrowd"])
    missed, wrong = Counter(miss.label for miss in misses), Counter(alarm.label for alarm in alarms)
    precision, curves = precisions(scenes, len(classes), "bbox")[0], []
    for label, count in counts.items():
        hits, line = count - missed[label], precision[:, label]
        point = (hits / count, hits / (hits + wrong[label])) if hits + wrong[label] else None
        curves.append(Curve(classes[label], float(line.mean()), np.linspace(0, 1, len(line)), line, point))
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
