"""ViBid's stem, blocks and head."""

from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import DropPath, trunc_normal_
from timm.models import register_notrace_module
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from normvit.layers.binorm import BiNormAttention, ClassAttention
from normvit.layers.mvtm import depthwise_conv
from normvit.models.backbone import initialize
from normvit.models.checkpointing import checkpoint_once
from normvit.ops import description
from normvit.ops.batch_norm import run_with_fused_batch_norms
from normvit.ops.branches.vibid import add_branch
from normvit.ops.depthwise import depthwise
from normvit.ops.description import Conv, match_square_conv
from normvit.ops.dispatch import may_fuse_layers, select, uses_vibid_kernels
from normvit.ops.matching import CannotFuse, is_depthwise_filter, is_fusable, match, require

_BATCH_NORMS = (nn.BatchNorm2d, nn.SyncBatchNorm, FrozenBatchNorm2d)


def layer_norm(dim: int, **dd: Any) -> nn.LayerNorm:
    return nn.LayerNorm(dim, eps=1e-6, **dd)


def resample(positions: Tensor, size: list[int]) -> Tensor:
    """Resize (1, C, H, W) position embeddings to a grid of this size."""
    # An exported graph must resample even at the size that it was traced with.
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
        if not (torch.jit.is_tracing() or torch.compiler.is_exporting()) and list(positions.shape[2:]) == list(size):
            return positions
    return F.interpolate(positions, size, mode="bicubic", align_corners=False)


torch.fx.wrap("resample")


class Stem(nn.Module):
    """XCiT's four convolutions, plus learned positions. Below stride 16, the last convolutions do not downsample."""

    def __init__(self, in_chans: int, dim: int, stride: int, img_size: tuple[int, int], **dd: Any) -> None:
        super().__init__()
        widths = [in_chans, dim // 8, dim // 4, dim // 2, dim]
        layers: list[nn.Module] = []
        for index in range(4):
            step = 2 if 2**index < stride else 1
            conv = nn.Conv2d(widths[index], widths[index + 1], 3, step, padding=1, bias=False, **dd)
            layers += [conv, nn.BatchNorm2d(widths[index + 1], **dd), nn.GELU()]
        self.convs = nn.Sequential(*layers[:-1])
        self.pos_embed = nn.Parameter(torch.empty(1, dim, *(-(-side // stride) for side in img_size), **dd))
        trunc_normal_(self.pos_embed, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        x = self._convolve(x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))
        return x + resample(self.pos_embed, [x.shape[2], x.shape[3]])

    def _convolve(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
            if may_fuse_layers(x) and uses_vibid_kernels():
                return run_with_fused_batch_norms(self.convs, x)
        return self.convs(x)

    def describe(self) -> list[Conv]:
        """Return each convolution with its BatchNorm and activation, for fusing. The position embedding is left out."""
        layers = list(match(self.convs, nn.Sequential))
        require(len(layers) == 11 and all(is_fusable(activation, nn.GELU) for activation in layers[2::3]))
        stages = zip(layers[0::3], layers[1::3], ("gelu", "gelu", "gelu", "none"), strict=True)
        return [Conv(match_square_conv(conv), match(bn, *_BATCH_NORMS), activation) for conv, bn, activation in stages]

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        """Accept positions that were learned at another image size."""
        key = f"{prefix}pos_embed"
        if key in state:
            state[key] = resample(state[key], list(self.pos_embed.shape[2:]))
        super()._load_from_state_dict(state, prefix, *arguments)


class Affine(nn.Module):
    """ResMLP's affine layer, alpha * x + beta, which ends each residual branch."""

    def __init__(self, dim: int, init: float, **dd: Any) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.full((dim,), float(init), **dd))
        self.beta = nn.Parameter(torch.zeros(dim, **dd))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.beta, x, self.alpha)


# The kernel rounds differently from the convolutions, and timm wants a traced model to give the same bits.
@register_notrace_module
class LocalConvs(nn.Module):
    """XCiT's local patch interaction over (N, H, W, C): a depthwise filter, GELU, BatchNorm and another filter."""

    def __init__(self, dim: int, **dd: Any) -> None:
        super().__init__()
        self.conv1 = depthwise_conv(dim, (3, 3), True, **dd)
        self.act = nn.GELU()
        self.bn = nn.BatchNorm2d(dim, **dd)
        self.conv2 = depthwise_conv(dim, (3, 3), True, **dd)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
            if self._fuses(x):
                hidden = self.bn(self.act(_filter(x, self.conv1)).permute(0, 3, 1, 2))
                return _filter(hidden.permute(0, 2, 3, 1), self.conv2)
        return self.conv2(self.bn(self.act(self.conv1(x.permute(0, 3, 1, 2))))).permute(0, 2, 3, 1)

    def _fuses(self, x: Tensor) -> bool:
        convs = self.conv1, self.conv2
        on_kernels = select(x) == "cpu" and uses_vibid_kernels()
        return on_kernels and all(is_depthwise_filter(conv) and conv.bias is not None for conv in convs)

    def describe(self) -> description.LocalConvs:
        require(is_depthwise_filter(self.conv1) and is_fusable(self.act, nn.GELU) and is_depthwise_filter(self.conv2))
        return description.LocalConvs(self.conv1, match(self.bn, *_BATCH_NORMS), self.conv2)


def _filter(x: Tensor, conv: Any) -> Tensor:
    """Return conv(x), bias included, from the depthwise kernel."""
    return depthwise(x, [[conv]], torch.stack([torch.ones_like(conv.bias), torch.zeros_like(conv.bias), conv.bias]))


class Branch(nn.Module):
    """A residual branch without its sum: LayerNorm, `body` (attention, filters or MLP), affine, stochastic depth."""

    def __init__(self, dim: int, body: nn.Module, affine_init: float, drop_path: float, **dd: Any) -> None:
        super().__init__()
        self.norm = layer_norm(dim, **dd)
        self.body = body
        self.affine = Affine(dim, affine_init, **dd)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        return self.drop_path(self.affine(self.body(self.norm(x))))

    def describe(self) -> description.Branch:
        body = match(self.body, BiNormAttention, ClassAttention, LocalConvs, nn.Sequential)
        body = _describe_mlp(body) if isinstance(body, nn.Sequential) else body
        affine, drop_path = match(self.affine, Affine), match(self.drop_path, DropPath, nn.Identity)
        alpha, beta = affine.alpha, affine.beta
        require(alpha.dim() == beta.dim() == 1)
        return description.Branch(match(self.norm, nn.LayerNorm), body, drop_path, None, alpha, beta)


def _describe_mlp(layers: Any) -> description.GeluMlp:
    require(len(layers) == 3 and is_fusable(layers[1], nn.GELU))
    return description.GeluMlp(match(layers[0], nn.Linear), match(layers[2], nn.Linear))


def _add_branch(x: Tensor, branch: nn.Module) -> Tensor:
    """Return x + branch(x): as one fused op if possible, and otherwise layer by layer."""
    with suppress(CannotFuse):
        return add_branch(x, match(branch, Branch))
    return x + branch(x)


def mlp(dim: int, **dd: Any) -> nn.Sequential:
    return nn.Sequential(nn.Linear(dim, 4 * dim, **dd), nn.GELU(), nn.Linear(4 * dim, dim, **dd))


class Block(nn.Module):
    """Attention, local and MLP branches, over (N, C, H, W). Channels-last memory makes the permutes free."""

    def __init__(
        self, dim: int, attention: dict[str, Any], local_convs: bool, affine_init: float, drop_path: float, **dd: Any
    ) -> None:
        super().__init__()
        self.attn = Branch(dim, BiNormAttention(dim, **attention, **dd), affine_init, drop_path, **dd)
        self.local = Branch(dim, LocalConvs(dim, **dd), affine_init, drop_path, **dd) if local_convs else None
        self.mlp = Branch(dim, mlp(dim, **dd), affine_init, drop_path, **dd)
        self.grad_checkpointing = False

    def branches(self, x: Tensor) -> Tensor:
        """Run the block without gradient checkpointing."""
        x = x.permute(0, 2, 3, 1)
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
            if may_fuse_layers(x) and uses_vibid_kernels():
                for branch in (self.attn, self.local, self.mlp):
                    x = x if branch is None else _add_branch(x, branch)
                return x.permute(0, 3, 1, 2)
        x = x + self.attn(x)
        if self.local is not None:
            x = x + self.local(x)
        return (x + self.mlp(x)).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        if self.grad_checkpointing and not torch.jit.is_scripting():
            return checkpoint_once(self, self.branches, x)
        return self.branches(x)

    def describe(self) -> list[description.Branch]:
        """Return the layers of each residual branch, in order, for fused kernels to run, or raise `CannotFuse`."""
        return [match(branch, Branch) for branch in (self.attn, self.local, self.mlp) if branch is not None]


class ClassBlock(nn.Module):
    """Updates the class token by attention over itself and the patches, then by an MLP."""

    def __init__(self, dim: int, attention: dict[str, Any], affine_init: float, **dd: Any) -> None:
        super().__init__()
        self.attn = Branch(dim, ClassAttention(dim, **attention, **dd), affine_init, 0.0, **dd)
        self.mlp = Branch(dim, mlp(dim, **dd), affine_init, 0.0, **dd)

    def forward(self, token: Tensor, patches: Tensor) -> Tensor:
        token = token + self.attn(torch.cat([token, patches], dim=1))
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
            if may_fuse_layers(token) and uses_vibid_kernels():
                with suppress(CannotFuse):
                    return add_branch(token[:, None], match(self.mlp, Branch))[:, 0]
        return token + self.mlp(token)

    def describe(self) -> tuple[description.Branch, description.Branch]:
        attention, mlp = match(self.attn, Branch), match(self.mlp, Branch)
        require(isinstance(attention.body, description.ClassAttention) and isinstance(mlp.body, description.GeluMlp))
        return attention, mlp


class ClassPool(nn.Module):
    """Pools (N, H, W, C) into a class token through two class-attention blocks."""

    def __init__(self, dim: int, attention: dict[str, Any], affine_init: float, **dd: Any) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.empty(1, 1, dim, **dd))
        trunc_normal_(self.cls_token, std=0.02)
        self.blocks = nn.ModuleList(ClassBlock(dim, attention, affine_init, **dd) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        token, patches = self.cls_token.expand(x.shape[0], -1, -1), x.flatten(1, 2)
        for block in self.blocks:
            token = block(token, patches)
        return token[:, 0]

    def describe(self) -> list[description.ClassPool]:
        require(self.cls_token.shape[:-1] == (1, 1) and self.blocks)
        return [description.ClassPool(self.cls_token, [match(block, ClassBlock) for block in self.blocks])]


class Head(nn.Module):
    """Pooling by class attention, mean or maximum, then a norm and a linear classifier."""

    def __init__(self, dim: int, attention: dict[str, Any], affine_init: float, drop_rate: float, **dd: Any) -> None:
        super().__init__()
        self._pool_arguments = (attention, affine_init)
        self.class_pool: ClassPool | None = None
        self.norm = layer_norm(dim, **dd)
        self.drop = nn.Dropout(drop_rate)

    def reset(self, dim: int, num_classes: int, global_pool: str, **dd: Any) -> None:
        """Replace the pooling and the classifier. An existing class pool is kept if it is still wanted."""
        if global_pool not in ("token", "avg", "max", ""):
            raise ValueError(f"global_pool must be 'token', 'avg', 'max' or '', not {global_pool!r}")
        self.pool = global_pool
        if global_pool != "token":
            self.class_pool = None
        elif self.class_pool is None:
            self.class_pool = ClassPool(dim, *self._pool_arguments, **dd).apply(initialize)
        self.fc = nn.Linear(dim, num_classes, **dd).apply(initialize) if num_classes else nn.Identity()

    def forward(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        if self.class_pool is not None:
            x = self.class_pool(x)
        elif self.pool != "":
            x = x.mean([1, 2]) if self.pool == "avg" else x.amax([1, 2])
        x = self.drop(self.norm(x))
        if not pre_logits:
            x = self.fc(x)
        return x if self.pool != "" else x.permute(0, 3, 1, 2)
