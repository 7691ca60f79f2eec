"""MVFormer's stem, blocks, stages and head. Their layers have ConvFormer's names, so that its weights load."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from timm.layers import DropPath, LayerNorm, LayerNorm2d, SelectAdaptivePool2d
from timm.models.metaformer import MlpHead, SquaredReLU
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from normvit.layers import MultiViewNorm, MultiViewTokenMixer, StarReLU
from normvit.models.backbone import initialize
from normvit.ops import description
from normvit.ops.branches.mvformer import add_branch
from normvit.ops.conv import convolve
from normvit.ops.description import Branch, Conv, match_square_conv
from normvit.ops.dispatch import may_fuse_layers, overflowed_fp16
from normvit.ops.layer_norm import layer_norm
from normvit.ops.matching import CannotFuse, is_fusable, match, require
from normvit.ops.recompute import project

_NORMS = (nn.LayerNorm, MultiViewNorm)


def bias_free_norm(dim: int, **dd: Any) -> nn.LayerNorm:
    """Return a LayerNorm with no bias, as ConvFormer has."""
    return nn.LayerNorm(dim, eps=1e-6, bias=False, **dd)


class Stem(nn.Module):
    """The first convolution and its norm, over (N, C, H, W)."""

    def __init__(self, in_chans: int, dim: int, stride: int, **dd: Any) -> None:
        super().__init__()
        kernel, padding = (7, 2) if stride == 4 else (3, 1)
        self.conv = nn.Conv2d(in_chans, dim, kernel, stride, padding, **dd)
        self.norm = bias_free_norm(dim, **dd)

    def forward(self, x: Tensor) -> Tensor:
        x = (self.conv(x) if torch.jit.is_scripting() else convolve(x, self.conv)).permute(0, 2, 3, 1)
        x = self.norm(x) if torch.jit.is_scripting() else layer_norm(x, self.norm)
        return x.permute(0, 3, 1, 2)

    def describe(self) -> list[Any]:
        return [Conv(match_square_conv(self.conv)), match(self.norm, *_NORMS)]


class Downsample(nn.Module):
    """A norm and a convolution that halves the height and width, over (N, H, W, C)."""

    def __init__(self, in_dim: int, dim: int, **dd: Any) -> None:
        super().__init__()
        self.norm = bias_free_norm(in_dim, **dd)
        self.conv = nn.Conv2d(in_dim, dim, 3, stride=2, padding=1, **dd)

    def forward(self, x: Tensor) -> Tensor:
        x = (self.norm(x) if torch.jit.is_scripting() else layer_norm(x, self.norm)).permute(0, 3, 1, 2)
        return (self.conv(x) if torch.jit.is_scripting() else convolve(x, self.conv)).permute(0, 2, 3, 1)

    def describe(self) -> list[Any]:
        return [match(self.norm, *_NORMS), Conv(match_square_conv(self.conv))]


class Mlp(nn.Module):
    """A block's MLP: linear, StarReLU, linear."""

    def __init__(self, dim: int, **dd: Any) -> None:
        super().__init__()
        self.fc1 = nn.Linear(dim, 4 * dim, bias=False, **dd)
        self.act = StarReLU(**dd)
        self.fc2 = nn.Linear(4 * dim, dim, bias=False, **dd)

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self.fc2(self.act(self.fc1(x)))
        else:
            return project(self.fc2, self.act(project(self.fc1, x)))

    def describe(self) -> description.StarReluMlp:
        scale, bias = match(self.act, StarReLU)
        return description.StarReluMlp(match(self.fc1, nn.Linear), scale, bias, match(self.fc2, nn.Linear))


class Residual(nn.Module):
    """The residual sum x + branch. If `scaled`, x gets a learned scale for each channel (ResScale)."""

    def __init__(self, dim: int, scaled: bool, **dd: Any) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(dim, **dd)) if scaled else None

    def forward(self, x: Tensor, branch: Tensor) -> Tensor:
        return x + branch if self.scale is None else torch.addcmul(branch, x, self.scale)


class Block(nn.Module):
    """A token mixer branch, then an MLP branch, over (N, H, W, C): the paper's equations 12 and 13."""

    def __init__(
        self, dim: int, mixer: nn.Module, norm: Callable[..., nn.Module], res_scale: bool, drop_path: float, **dd: Any
    ) -> None:
        super().__init__()
        self.norm1 = norm(dim, **dd)
        self.token_mixer = mixer
        self.res_scale1 = Residual(dim, res_scale, **dd)
        self.norm2 = norm(dim, **dd)
        self.mlp = Mlp(dim, **dd)
        self.res_scale2 = Residual(dim, res_scale, **dd)
        self.drop_path = DropPath(drop_path)
        self.recompute = True

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
            if may_fuse_layers(x):
                x = self._add_branch(x, self.norm1, self.token_mixer, self.res_scale1)
                return self._add_branch(x, self.norm2, self.mlp, self.res_scale2)
        x = self.res_scale1(x, self.drop_path(self.token_mixer(self.norm1(x))))
        return self.res_scale2(x, self.drop_path(self.mlp(self.norm2(x))))

    def describe(self) -> list[Branch]:
        """Return the layers of each residual branch, in order, for fused kernels to run, or raise `CannotFuse`."""
        mixing = self._describe_branch(self.norm1, self.token_mixer, self.res_scale1)
        return [mixing, self._describe_branch(self.norm2, self.mlp, self.res_scale2)]

    def _describe_branch(self, norm: nn.Module, body: nn.Module, residual: nn.Module) -> Branch:
        scale, drop_path = match(residual, Residual).scale, match(self.drop_path, DropPath, nn.Identity)
        require(scale is None or scale.dim() == 1)
        return Branch(match(norm, *_NORMS), match(body, MultiViewTokenMixer, Mlp), drop_path, scale)

    def _add_branch(self, x: Tensor, norm: nn.Module, body: nn.Module, residual: nn.Module) -> Tensor:
        """Return x plus one branch's output: as one fused op if possible, and otherwise layer by layer."""
        with suppress(CannotFuse):
            return add_branch(x, self._describe_branch(norm, body, residual), self.recompute)
        return residual(x, self.drop_path(body(norm(x))))


class Stage(nn.Module):
    """A downsampling and its blocks, over (N, C, H, W). Channels-last memory makes the permutes free."""

    def __init__(self, downsample: nn.Module, blocks: list[Block]) -> None:
        super().__init__()
        self.downsample = downsample
        self.blocks = nn.Sequential(*blocks)
        self.grad_checkpointing = False

    def forward(self, x: Tensor) -> Tensor:
        y = self._run(x)
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
            # With running statistics that do not fit an image, the features are finite, but too large for float16.
            if not self.training and overflowed_fp16(y) and next(self.parameters()).dtype == torch.float32:
                with torch.autocast(x.device.type, enabled=False):
                    y = self._run(x.float())
        return y

    def _run(self, x: Tensor) -> Tensor:
        x = self.downsample(x.permute(0, 2, 3, 1))
        for block in self.blocks:
            if self.grad_checkpointing and not torch.jit.is_scripting():
                x = checkpoint(block, x, use_reentrant=False)
            else:
                x = block(x)
        return x.permute(0, 3, 1, 2)

    def describe(self) -> list[Any]:
        first = [] if is_fusable(self.downsample, nn.Identity) else match(self.downsample, Downsample)
        return first + [branch for block in match(self.blocks, nn.Sequential) for branch in match(block, Block)]


class Head(nn.Module):
    """Global pooling, a norm and ConvFormer's MLP classifier."""

    def __init__(self, dim: int, num_classes: int, global_pool: str, drop_rate: float, **dd: Any) -> None:
        super().__init__()
        self.norm = LayerNorm2d(dim, **dd)
        self.drop = nn.Dropout(drop_rate)
        self.reset(dim, num_classes, global_pool, **dd)

    def reset(self, dim: int, num_classes: int, global_pool: str, **dd: Any) -> None:
        """Replace the pooling and the classifier."""
        if global_pool not in ("avg", "max", "avgmax", ""):
            raise ValueError(f"global_pool must be 'avg', 'max', 'avgmax' or '', not {global_pool!r}")
        self.pooled = global_pool != ""
        self.global_pool = SelectAdaptivePool2d(pool_type=global_pool)
        self.fc = MlpHead(dim, num_classes, **dd).apply(initialize) if num_classes else nn.Identity()

    def forward(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        # torch 2.9 miscompiles the backward pass of adaptive pooling, so a compiled model takes the mean instead.
        is_mean = torch.compiler.is_compiling() and getattr(self.global_pool, "pool_type", None) == "avg"
        x = self.drop(self.norm(x.mean((2, 3), keepdim=True) if is_mean else self.global_pool(x)))
        if self.pooled:
            return x.flatten(1) if pre_logits else self.fc(x.flatten(1))
        return x if pre_logits else self.fc(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    def describe(self) -> MlpHead:
        """Return the classifier's MLP for fusing, or raise `CannotFuse` if any of its layers cannot be fused."""
        mlp = match(self.fc, MlpHead)
        layers = mlp.fc1, mlp.act, mlp.norm, mlp.head_drop, mlp.fc2
        require(all(map(is_fusable, layers, (nn.Linear, SquaredReLU, LayerNorm, nn.Dropout, nn.Linear))))
        return mlp
