"""Carries a trained layer's rows over to a model of other classes, by the classes' names."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from normvit.runs.saved_model import SavedModel
from normvit.weights import bodies


class ClassLayer(NamedTuple):
    """A layer whose first axis runs over the classes."""

    prefix: str
    # How many times the axis runs over all classes: for RetinaNet, once for each anchor.
    repeats: int = 1
    # Whether a row for the background comes before the classes.
    has_background: bool = False

    def merged(self, fresh: Tensor, classes: Sequence[str], trained: Tensor, known: Sequence[str]) -> Tensor:
        """Return the weights `fresh`, with the rows of the classes that are also in `known` copied from `trained`.

        A name with no exact match takes the row of one that differs only in case.
        """
        first = int(self.has_background)
        position = {name: first + index for index, name in enumerate(known)}
        any_case = {name.casefold(): row for name, row in position.items()}
        position = {name: any_case[name.casefold()] for name in classes if name.casefold() in any_case} | position
        rows = dict.fromkeys(range(first), 0)
        rows |= {first + index: position[name] for index, name in enumerate(classes) if name in position}
        if not rows or trained.numel() * (first + len(classes)) != fresh.numel() * (first + len(known)):
            return fresh
        merged = fresh.reshape(self.repeats, first + len(classes), -1).clone()
        merged[:, list(rows)] = trained.reshape(self.repeats, first + len(known), -1)[:, list(rows.values())].to(merged)
        return merged.reshape(fresh.shape)


def load_matching(
    model: nn.Module, classes: Sequence[str], earlier: SavedModel, class_layers: Sequence[ClassLayer] = ()
) -> None:
    """Load an earlier model's head weights where names and shapes match, and `class_layers` by class name."""
    own, fitting = model.state_dict(), {}
    for name, value in bodies.split_weights(earlier.weights)[1].items():
        layer = next((layer for layer in class_layers if name.startswith(layer.prefix)), None)
        if name in own and layer is not None:
            fitting[name] = layer.merged(own[name], classes, value, earlier.card.classes)
        elif name in own and own[name].shape == value.shape:
            fitting[name] = value
    model.load_state_dict(fitting, strict=False)
