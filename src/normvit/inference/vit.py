"""The modules that replace the blocks of an optimized timm VisionTransformer."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from normvit.inference.native import Fused, FusedChain
from normvit.inference.packing import Packer
from normvit.inference.steps import native_step
from normvit.models import vit
from normvit.ops.matching import CannotFuse, is_float32_on_cpu, is_fusable
from normvit_runtime.errors import NormvitError


class FusedVitBlock(Fused):
    """A native block on (N, tokens, C).

    The steps take no attention mask. In float32 the original block serves such calls, and int8 saves its memory.
    """

    def __init__(self, block: nn.Module, packer: Packer) -> None:
        steps = [native_step(branch, packer) for branch in vit.describe_block(block)]
        super().__init__(steps, packer.workspace, channels_first=False)
        self.with_masks = None if packer.is_int8 else block

    def forward(self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        if attn_mask is None and not is_causal:
            return super().forward(x)
        if self.with_masks is None:
            raise NormvitError("An int8 model takes no attn_mask or is_causal. Optimize it in fp32 instead.")
        return self.with_masks(x, attn_mask=attn_mask, is_causal=is_causal)

    def run(self, x: Tensor, steps: Any = None) -> Tensor:
        return super().run(x[:, :, None], steps)[:, :, 0]


class FusedVitChain(FusedChain):
    """A sequence of `FusedVitBlock`s that runs as one native call."""

    _block_type = FusedVitBlock


def chain_blocks(model: Any) -> None:
    """Make a model's fused blocks run in one native call."""
    if is_fusable(model.blocks, nn.Sequential):
        model.blocks = FusedVitChain(OrderedDict(model.blocks._modules.items()))


def fusable_vit_parts(model: Any) -> Iterator[tuple[nn.Module, str, nn.Module]]:
    """Yield the parent, name and module of the patch convolution and of each block, where they can be fused."""
    with suppress(CannotFuse):
        if is_float32_on_cpu(conv := vit.patch_conv(model)):
            yield model.patch_embed, "proj", conv
    if type(model.blocks) is nn.Sequential and "forward" not in vars(model.blocks):
        for name, block in model.blocks._modules.items():
            with suppress(CannotFuse):
                if is_float32_on_cpu(block) and vit.describe_block(block):
                    yield model.blocks, name, block
