"""Carries a trained layer's rows over to a model of other classes, by the classes' names."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from normvit.runs.saved_model import SavedModel
from normvit.weights import bodies
from normvit_runtime.console import some_of


class ClassLayer(NamedTuple):
    """A layer whose first axis runs over the classes."""

    prefix: str
    # How many times the axis runs over all classes: for RetinaNet, once for each anchor.
    repeats: int = 1
    # Whether a row for the background comes before the classes.
    has_background: bool = False

    def merged(self, fresh: Tensor, classes: Sequence[str], trained: Tensor, known: Sequence[str]) -> Tensor:
        """Return the weights `fresh`, with the rows of the classes that are also in `known` copied from `trained`."""
        first = int(self.has_background)
        rows = dict.fromkeys(range(first), 0) | {
            first + new: first + old for new, old in matches(classes, known).items()
        }
        if not rows or trained.numel() * (first + len(classes)) != fresh.numel() * (first + len(known)):
            return fresh
        merged = fresh.reshape(self.repeats, first + len(classes), -1).clone()
        merged[:, list(rows)] = trained.reshape(self.repeats, first + len(known), -1)[:, list(rows.values())].to(merged)
        return merged.reshape(fresh.shape)


def matches(classes: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """Map each class's index to that of its name in `known`, or else of a name that differs only in case."""
    exact, any_case = ({key(name): index for index, name in enumerate(known)} for key in (str, str.casefold))
    return {
        index: exact.get(name, any_case[name.casefold()])
        for index, name in enumerate(classes)
        if name.casefold() in any_case
    }


def described(classes: Sequence[str], known: Sequence[str]) -> str:
    """Say which classes start from the rows of an earlier model, whose classes are `known`, and which are new."""
    kept = matches(classes, known)
    trained, new = ([name for index, name in enumerate(classes) if (index in kept) == side] for side in (True, False))
    parts = {"known to the starting model": trained, "new to it" if trained else "new to the starting model": new}
    return "; ".join(f"{what}: {some_of(names)}" for what, names in parts.items() if names)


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
