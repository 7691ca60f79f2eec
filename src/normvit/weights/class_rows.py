"""Carries a trained layer's rows over to a model of other classes, by the classes' names."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class ClassLayer(NamedTuple):
    """A layer whose first axis runs over the classes."""

    prefix: str
    # How many times it does so: once an anchor, for RetinaNet.
    repeats: int = 1
    # Whether the background comes before them.
    has_background: bool = False

    def merged(self, fresh: Tensor, classes: Sequence[str], trained: Tensor, known: Sequence[str]) -> Tensor:
        """`fresh`, which is for `classes`, with the rows that `trained` has for those among `known`."""
        first = int(self.has_background)
        position = {name: first + index for index, name in enumerate(known)}
        rows = dict.fromkeys(range(first), 0)
        rows |= {first + index: position[name] for index, name in enumerate(classes) if name in position}
        if not rows or trained.numel() * (first + len(classes)) != fresh.numel() * (first + len(known)):
            return fresh
        merged = fresh.reshape(self.repeats, first + len(classes), -1).clone()
        merged[:, list(rows)] = trained.reshape(self.repeats, first + len(known), -1)[:, list(rows.values())].to(merged)
        return merged.reshape(fresh.shape)
