"""Linear probing: scores a model's frozen features by fitting a linear classifier to them."""

from collections.abc import Sequence

import numpy as np

from normvit.data.batches.cache import Reader
from normvit.data.labels.dataset import Split
from normvit.serving.predictor import TorchPredictor
from normvit.tasks.linear_fit import fit_classes
from normvit_runtime.errors import NormvitError
from normvit_runtime.prepared import PreparedImages, SkippedImages


def probe_top1(model: TorchPredictor, train: Split, val: Split, classes: Sequence[str]) -> float:
    fit = fit_classes(*_features(model, train), len(classes))
    features, labels = _features(model, val)
    return float((fit.logits(features).argmax(1) == labels).mean())


def _features(model: TorchPredictor, images: Split) -> tuple[np.ndarray, np.ndarray]:
    task, features, labels, unreadable = model.task, [], [], SkippedImages(strict=False)
    prepared = PreparedImages(Reader(images, task.pipeline.min_side), task.pipeline.prepare)
    for start in range(0, len(images), task.pipeline.batch_size):
        batch = prepared[list(range(start, min(start + task.pipeline.batch_size, len(images))))]
        unreadable.note(image.error for image in batch if image.error)
        if readable := [image for image in batch if not image.error]:
            features.append(model.backend.embed([image.inputs for image in readable]))
            labels += [image.target for image in readable]
    if not labels:
        raise NormvitError(f"None of the images in {images.root} can be read, so there is nothing to probe with.")
    return np.concatenate(features), np.array(labels)
