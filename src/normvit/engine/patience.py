"""Early stopping. It is a function of the history alone, so a resumed run stops where an unbroken one does."""

from collections.abc import Sequence
from typing import Any


def is_exhausted(patience: int | None, history: Sequence[dict[str, Any]], metric: str) -> bool:
    """Return whether `patience` epochs have passed since `metric` last improved."""
    if patience is None or not history:
        return False
    best = max(history, key=lambda row: max(row[metric], row.get(f"ema_{metric}", row[metric])))
    return bool(history[-1]["epoch"] - best["epoch"] >= patience)
