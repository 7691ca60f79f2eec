"""MVFormer and ViBid for PyTorch. Importing this package registers the models with timm."""

import importlib
from typing import TYPE_CHECKING, Any

from normvit._registration import register_with_timm
from normvit_runtime.errors import NormvitError

if TYPE_CHECKING:
    from normvit.adapt import calibrate, fade_remainder, from_convformer, retrofit
    from normvit.inference import optimize
    from normvit.layers import BiNormAttention, MultiViewNorm, MultiViewNorm2d, MultiViewTokenMixer, StarReLU
    from normvit.ops import backend, binorm_attention
    from normvit.weights.retrofitted import load_retrofitted
    from normvit.workflows.ablate import ablate
    from normvit.workflows.check import check
    from normvit.workflows.evaluate import evaluate
    from normvit.workflows.explain import explain
    from normvit.workflows.export import export
    from normvit.workflows.predict import load
    from normvit.workflows.pretrain import pretrain
    from normvit.workflows.report import report
    from normvit.workflows.train import train
    from normvit_runtime.images.reader import read_image

__version__ = "0.2.0"
__all__ = [
    "BiNormAttention",
    "MultiViewNorm",
    "MultiViewNorm2d",
    "MultiViewTokenMixer",
    "NormvitError",
    "StarReLU",
    "ablate",
    "backend",
    "binorm_attention",
    "calibrate",
    "check",
    "evaluate",
    "explain",
    "export",
    "fade_remainder",
    "from_convformer",
    "load",
    "load_retrofitted",
    "optimize",
    "pretrain",
    "read_image",
    "report",
    "retrofit",
    "train",
]

# Names load on first use, so that the command line can print its help without importing torch.
_HOMES = {
    "BiNormAttention": "normvit.layers",
    "MultiViewNorm": "normvit.layers",
    "MultiViewNorm2d": "normvit.layers",
    "MultiViewTokenMixer": "normvit.layers",
    "StarReLU": "normvit.layers",
    "backend": "normvit.ops",
    "binorm_attention": "normvit.ops",
    "calibrate": "normvit.adapt",
    "check": "normvit.workflows.check",
    "evaluate": "normvit.workflows.evaluate",
    "fade_remainder": "normvit.adapt",
    "from_convformer": "normvit.adapt",
    "load": "normvit.workflows.predict",
    "load_retrofitted": "normvit.weights.retrofitted",
    "optimize": "normvit.inference",
    "read_image": "normvit_runtime.images.reader",
    "retrofit": "normvit.adapt",
    "ablate": "normvit.workflows.ablate",
    "explain": "normvit.workflows.explain",
    "export": "normvit.workflows.export",
    "pretrain": "normvit.workflows.pretrain",
    "report": "normvit.workflows.report",
    "train": "normvit.workflows.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'normvit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_with_timm()
