"""Lists our models with their parameters and MACs, and searches timm's."""

from typing import Any

import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

import normvit.models  # noqa: F401

# Each paper's own ImageNet-1K top-1 at 224 px.
PAPER_TOP1 = {
    "mvformer_nano": None,
    "mvformer_xt": 81.3,
    "mvformer_t": 83.4,
    "mvformer_s": 84.3,
    "mvformer_b": 84.6,
    "vibid_nano": None,
    "vibid_u": 76.3,
    "vibid_t": 78.8,
    "vibid_s": 82.0,
    "vibid_m": 82.8,
    "vibid_b": 83.3,
}


def count(name: str, side: int = 224, **arguments: Any) -> tuple[int, int]:
    """Return a model's parameters, and its multiply-accumulates for one image."""
    with torch.device("meta"):
        model = timm.create_model(name, **arguments).eval()
        with FlopCounterMode(display=False) as counter:
            model(torch.empty(1, 3, side, side))
    return sum(p.numel() for p in model.parameters()), counter.get_total_flops() // 2


def own_models() -> list[dict[str, Any]]:
    counted = ((name, *count(name), top1) for name, top1 in PAPER_TOP1.items())
    return [dict(zip(("name", "parameters", "macs", "paper_top1"), row, strict=True)) for row in counted]


def search(pattern: str) -> list[str]:
    """Return timm's model names that contain the text, or match the wildcard."""
    return timm.list_models(pattern if "*" in pattern else f"*{pattern}*")
