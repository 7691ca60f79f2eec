"""Makes the inference-only copy of a model."""

import copy
from typing import Any, TypeVar

import torch
from timm.layers import DropPath
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from normvit.inference import mvformer, vibid
from normvit.layers import BiNormAttention, MultiViewNorm, MultiViewTokenMixer, StarReLU
from normvit.models import MVFormer, ViBid, mvformer_blocks, vibid_blocks
from normvit.ops.dispatch import is_plain, select

Model = TypeVar("Model", bound=nn.Module)

_PARTS = {
    *(nn.Conv2d, nn.Linear, nn.LayerNorm, nn.GELU, nn.Identity, nn.Sequential, nn.ModuleDict, DropPath),
    *(nn.BatchNorm2d, nn.SyncBatchNorm, FrozenBatchNorm2d),
    *(BiNormAttention, MultiViewNorm, MultiViewTokenMixer, StarReLU),
    *(part for blocks in (mvformer_blocks, vibid_blocks) for part in vars(blocks).values() if isinstance(part, type)),
}


def optimize(model: Model) -> Model:
    """An inference-only copy with the same outputs. The model itself is left as it was.

    On the CPU kernels, each float32 MVFormer or ViBid in it gets folded, packed weights and reused buffers.
    Everything else is put in eval mode and channels-last memory.
    """
    fast: Any = copy.deepcopy(model).eval().requires_grad_(False)
    for module in list(fast.modules()):
        if isinstance(module, nn.Conv2d) and isinstance(module.weight, nn.Parameter):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
    for module in list(fast.modules()):
        if isinstance(module, MVFormer | ViBid) and _can_pack(module):
            (mvformer if isinstance(module, MVFormer) else vibid).pack(module)
    return fast.eval().requires_grad_(False)


def _can_pack(model: MVFormer | ViBid) -> bool:
    """Packing reads the weights and drops the modules, so it would lose a user's hook or replacement."""
    like = next(model.parameters())
    if like.dtype != torch.float32 or select(like) != "cpu":
        return False
    parts = [*model.stem.modules(), *model.stages.modules()]
    return all(is_plain(part, type(part)) and type(part) in _PARTS for part in parts)
