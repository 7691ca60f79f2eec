"""One class an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from normvit.data.batches.loader import Augmentation
from normvit.data.batches.transforms import ClassificationAugmentation
from normvit.metrics.classification import Guess, summarize
from normvit.recipes.settings import Settings
from normvit.tasks.card import Card
from normvit.tasks.protocol import Objective


class CrossEntropy(Objective):
    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, targets = batch
        return F.cross_entropy(logits_of(self.model(images)), targets)


def logits_of(output: Any) -> Tensor:
    """A few timm models add auxiliary outputs in training."""
    return (output[0] if isinstance(output, tuple | list) else output).float()


class Classification:
    metric = "top1"
    class_layers: tuple[str, ...] = ()

    def __init__(self, card: Card) -> None:
        self.card = card
        self.enough: int | None = card.preprocessing.enough
        self.inference_batch = max(1, min(256, 32 * 224**2 // card.preprocessing.size**2))

    def assemble(self, body: nn.Module) -> nn.Module:
        return body

    def augmentation(self, settings: Settings) -> Augmentation:
        return ClassificationAugmentation(self.card.preprocessing, len(self.card.classes), settings)

    def objective(self, model: nn.Module) -> Objective:
        return CrossEntropy(model)

    def prepare(self, image: Image.Image) -> np.ndarray:
        return np.asarray(self.card.preprocessing.centre_crop(image))

    def predict(self, model: nn.Module, inputs: Sequence[np.ndarray], device: torch.device) -> list[Any]:
        """The five likeliest classes of each image, as (index, probability)."""
        probabilities = logits_of(model(self.card.preprocessing.stack(inputs).to(device))).softmax(1)
        scores, indices = probabilities.nan_to_num().topk(min(5, len(self.card.classes)))
        return [list(zip(*row, strict=True)) for row in zip(indices.tolist(), scores.tolist(), strict=True)]

    def describe(self, prediction: list[tuple[int, float]]) -> dict[str, Any]:
        top = [{"label": self.card.classes[index], "score": score} for index, score in prediction]
        return top[0] | {"top": top}

    def judge(self, prediction: list[tuple[int, float]], target: int) -> Guess:
        return Guess(target, *prediction[0], any(index == target for index, _ in prediction))

    def summarize(self, judgements: Sequence[Guess]) -> dict[str, Any]:
        return summarize(judgements, self.card.classes)
