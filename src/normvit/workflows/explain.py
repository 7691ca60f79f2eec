"""Draws what a classifier looks at in an image."""

import os
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from PIL import Image

from normvit.plots import heat
from normvit.saliency import norm_views
from normvit.saliency.alignment import aligned
from normvit.saliency.class_attention import class_attention, has_class_attention
from normvit.saliency.grad_cam import grad_cam
from normvit.serving.loading import load_run
from normvit.serving.predictor import TorchPredictor
from normvit.tasks.classification.classifier import Classifier
from normvit_runtime.drawing import overlays
from normvit_runtime.drawing.files import encoded
from normvit_runtime.errors import NormvitError, UnreadableImage, suggestion
from normvit_runtime.files.outputs import OutputFolder
from normvit_runtime.inputs.arrays import read_input
from normvit_runtime.inputs.feed import Feed
from normvit_runtime.loading import is_exported
from normvit_runtime.prepared import SkippedImages

Location = str | os.PathLike[str]

_PANEL = 288
_SUFFIXES = {"grad_cam": "-grad-cam.png", "norms": "-norms.png", "attention": "-attention.png"}


class _Explanation(NamedTuple):
    label: str
    score: float
    heat: np.ndarray
    inputs: torch.Tensor


def explain(
    run: Location,
    images: Any,
    out: Location,
    *,
    compare: Location | None = None,
    label: str | None = None,
    stage: int | None = None,
    last: bool = False,
    device: str = "auto",
    strict: bool = False,
) -> list[dict[str, Any]]:
    """Draw what a classifier looks at.

    Args:
        run: A run folder, or its `best/` folder.
        images: A file, folder, glob, PIL image or array, or a list of them.
        out: The folder for the pictures.
        compare: A second run, whose Grad-CAM is drawn beside the first's.
        label: The class to explain, by default the likeliest.
        stage: The feature map to explain, from 1. By default the last of at least 4 x 4.
        last: Take the run's last checkpoint instead of its best model.
        device: auto, cpu, cuda, cuda:N or mps.
        strict: Raise at an unreadable image instead of skipping it.

    Returns:
        One dict an image: `path`, the `label` explained and its `score`, and the files written. `grad_cam` has a panel
        for each run; `norms` shows the image under each view of MVN; a ViBid also gives `attention`. `heat` is the
        Grad-CAM map, from 0 to 1, over the part of the image that the model sees.
    """
    runs = [run] if compare is None else [run, compare]
    models = [_open(each, label, last, device) for each in runs]
    feed = Feed(images, models[0].card.decoding, suffix_bytes=max(map(len, _SUFFIXES.values())))
    names = [Path(each).expanduser().resolve() for each in runs]
    titles = [(name.parent if name.name == "best" else name).name for name in names]
    folder, unreadable, results = OutputFolder(out), SkippedImages(strict), []
    folder.check(entry.stem + suffix for entry in feed.known for suffix in _SUFFIXES.values())
    for entry in feed:
        result: dict[str, Any] = {"path": entry.path}
        try:
            image = read_input(entry.image, models[0].pipeline.min_side, feed.decoding)
        except UnreadableImage as error:
            unreadable.note([str(error)])
            results.append(result | {"error": str(error)})
            continue
        explanations = [_explain_one(model, image, label, stage) for model in models]
        shown = overlays.with_long_side(image, _PANEL)
        panels = [
            (
                _with_heat(shown, explanation.heat, model),
                f"{explanation.score:.2f} {explanation.label}" + f" ({title})" * (len(runs) > 1),
            )
            for model, explanation, title in zip(models, explanations, titles, strict=True)
        ]
        sheets = {
            "grad_cam": overlays.sheet([(shown, "image"), *panels], _PANEL, 3),
            "norms": _norms_sheet(shown, models[0]),
        }
        if has_class_attention(models[0].model):
            sheets["attention"] = _attention_sheet(shown, models[0], explanations[0].inputs)
        for kind, sheet in sheets.items():
            result[kind] = folder.write(entry.own_stem + _SUFFIXES[kind], encoded(sheet, "PNG"))
        evidence = aligned(explanations[0].heat, models[0].model)
        results.append(result | {"label": explanations[0].label, "score": explanations[0].score, "heat": evidence})
    return results


def _open(run: Location, label: str | None, last: bool, device: str) -> TorchPredictor:
    if is_exported(run):
        raise NormvitError(f"{run} has no gradients to explain. Give the run folder that it came from.")
    model = load_run(run, last=last, device=device)
    if not isinstance(model.task, Classifier):
        raise NormvitError(f"explain is for classifiers. `normvit predict --out DIR` draws what {run} finds.")
    if label is not None and label not in model.classes:
        raise NormvitError(f"{run} has no class {label!r}.{suggestion(label, model.classes)}")
    model.model.requires_grad_(False)
    return model


def _explain_one(model: TorchPredictor, image: Image.Image, label: str | None, stage: int | None) -> _Explanation:
    inputs = torch.from_numpy(model.pipeline.as_batch(model.pipeline.prepare(image))).to(model.device)
    task = cast(Classifier, model.task)
    with torch.no_grad():
        scores = task.explained(model.model(inputs))[0][0]
    index = int(scores.argmax()) if label is None else model.classes.index(label)
    values = grad_cam(model.model, inputs, lambda output: task.explained(output)[1][0, index], stage)
    return _Explanation(model.classes[index], float(scores[index]), values, inputs)


def _with_heat(shown: Image.Image, values: np.ndarray, model: TorchPredictor) -> Image.Image:
    return heat.with_heat(shown, aligned(values, model.model, zoom=8), model.card.preprocessing.crop_box(shown.size))


def _attention_sheet(shown: Image.Image, model: TorchPredictor, inputs: torch.Tensor) -> Image.Image:
    maps = class_attention(model.model, inputs)
    panels = [
        (_with_heat(shown, maps[block, head], model), f"class block {block + 1}, head {head + 1}")
        for block, head in np.ndindex(maps.shape[:2])
    ]
    return overlays.sheet(panels, _PANEL, 4)


def _norms_sheet(shown: Image.Image, model: TorchPredictor) -> Image.Image:
    """Draw the image under each of MVN's three norms, and under the first block's learned mix (Figure 6)."""
    steps = model.card.preprocessing
    views = norm_views.normalized_views(np.asarray(shown), steps.mean, steps.std)
    panels = {name.upper(): values for name, values in views.items()}
    panels["average of the three"] = norm_views.mixed(views, [1, 1, 1])[0]
    if alphas := norm_views.mean_alphas(model.model):
        values, (bn, ln, instance) = norm_views.mixed(views, next(iter(alphas.values())))
        panels[f"learned: {bn:z.2f} BN, {ln:z.2f} LN, {instance:z.2f} IN"] = values
    return overlays.sheet([(shown, "image"), *((heat.stretched(x), name) for name, x in panels.items())], _PANEL, 3)
