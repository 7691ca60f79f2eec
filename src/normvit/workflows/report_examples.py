"""The parts of a report that come from the images: the confusion matrix, mistakes, and drawn predictions."""

import numpy as np
from PIL import Image
from scipy.sparse import coo_array

from normvit.data.dataset import Split
from normvit.engine.scoring import Scored
from normvit.metrics import segmentation
from normvit.plots import page
from normvit.plots.confusion import confusion
from normvit.plots.page import Html, tag
from normvit.reporting import pictures
from normvit.workflows.predict import Predictor

_MISTAKES, _THUMBNAIL = 28, 136
_SCENES, _SCENE = 8, 540


def sections(model: Predictor, images: Split, scored: Scored) -> list[Html]:
    task, classes, judgements = model.task.card.task, model.classes, list(scored.judgements.values())
    title = tag("h2", "Confusion matrix")
    if task == "classification":
        cells = [guess.label for guess in judgements], [guess.predicted for guess in judgements]
        matrix = coo_array((np.ones(len(judgements), int), cells), (len(classes), len(classes)))
        return [title, *confusion(matrix, classes, "images"), *_mistakes(classes, images, scored)]
    if task == "segmentation":
        matrix = coo_array(segmentation.confusion(judgements, len(classes)))
        return [title, *confusion(matrix, classes, "pixels"), *_scenes(model, images, scored)]
    return _scenes(model, images, scored)


def _mistakes(classes: list[str], images: Split, scored: Scored) -> list[Html]:
    wrong = [(index, guess) for index, guess in scored.judgements.items() if guess.label != guess.predicted]
    cells = []
    for index, guess in sorted(wrong, key=lambda item: -item[1].score)[:_MISTAKES]:
        caption = [tag("b", f"{classes[guess.predicted]} {guess.score:.2f}"), f"labelled {classes[guess.label]}"]
        picture = _picture(images.read(index, _THUMBNAIL)[0], _THUMBNAIL, images.files[index])
        cells.append((picture, [*caption, tag("small", images.files[index])]))
    note = f"{len(cells)} of {len(wrong):,}. Wrong labels tend to show up here." if wrong else "There are none."
    return [tag("h2", "The most confident mistakes"), tag("p", note), page.gallery(cells, _THUMBNAIL)]


def _scenes(model: Predictor, images: Split, scored: Scored) -> list[Html]:
    readable, cells = list(scored.judgements), []
    for index in readable[:: -(-len(readable) // _SCENES)]:
        (image, target), name = images.read(index, None), images.files[index]
        drawn = {
            "labelled": pictures.with_truth(image, target, model.classes),
            "predicted": pictures.with_prediction(image, model.predict(image)[0], model.task.card),
        }
        cells += [(_picture(x, _SCENE, name), [tag("b", kind), tag("small", name)]) for kind, x in drawn.items()]
    return [tag("h2", "Labels and predictions"), page.gallery(cells, _SCENE)]


def _picture(image: Image.Image, side: int, description: str) -> Html:
    width, height = (max(1, round(length * side / max(image.size))) for length in image.size)
    return page.image(pictures.encoded(image.resize((width, height)), "JPEG"), "jpeg", description)
