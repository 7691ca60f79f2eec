"""The galleries of images that several tasks put in their reports."""

import math
from collections.abc import Sequence

from normvit.plots.sections import Example, Gallery, Section
from normvit.tasks.kind import DrawLabels
from normvit.tasks.task import ScoredImages

SCENES, _WIDTH = 8, 540


def some_scenes(scored: ScoredImages, classes: Sequence[str], draw_labels: DrawLabels) -> Section:
    """Return a report section of a few evenly spaced images, each with its labels and its prediction."""
    readable = list(scored.outcomes)
    notes = dict.fromkeys(readable[:: math.ceil(len(readable) / SCENES)], "predicted")
    return Section("Labels and predictions", [side_by_side(scored, classes, draw_labels, notes)])


def side_by_side(
    scored: ScoredImages, classes: Sequence[str], draw_labels: DrawLabels, notes: dict[int, str]
) -> Gallery:
    """Return a gallery of labels beside predictions, for the image indices in `notes`, which holds captions."""
    examples = []
    for index, note in notes.items():
        (image, target), name = scored.images.read(index, None), scored.images.files[index]
        examples += [
            Example.of(draw_labels(image, target, classes), _WIDTH, name, "labelled"),
            Example.of(scored.predict(image).drawn(image), _WIDTH, name, note),
        ]
    return Gallery(examples, _WIDTH)


def worst_mistakes(scored: ScoredImages, captions: dict[int, tuple[str, str]], wrong: int, side: int) -> Section:
    """Return a section of thumbnails for the image indices in `captions`, which are the worst of `wrong` mistakes."""
    images = scored.images
    examples = [Example.of(images.read(i, side)[0], side, images.files[i], *lines) for i, lines in captions.items()]
    note = f"{len(examples)} of {wrong:,}. Wrong labels tend to show up here." if wrong else "There are none."
    return Section("The most confident mistakes", [note, Gallery(examples, side)])
