"""MVFormer (Bae, Kim, Cho and Kim, arXiv 2411.18995): ConvFormer with MVN for its norms and MVTM for its mixer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from timm.models import generate_default_cfgs, register_notrace_module
from torch import Tensor, nn

from normvit.layers import MultiViewNorm, MultiViewTokenMixer
from normvit.layers.mvn import BATCH_VIEW_LIMIT, VIEWS
from normvit.layers.mvtm import GLOBAL_KERNELS, GLOBAL_STRIPS, SPLITS
from normvit.models import bundled
from normvit.models.backbone import Backbone, build, default_cfg, initialize, register
from normvit.models.mvformer_blocks import Block, Downsample, Head, Stage, Stem, bias_free_norm

# The kernel rounds differently from the convolutions, and timm wants a traced model to give the same bits.
register_notrace_module(MultiViewTokenMixer)


class MVFormer(Backbone):
    """The MVFormer model: four stages of blocks made of MVN, MVTM and an MLP. The defaults are `mvformer_t`.

    Args:
        in_chans: The image's channels.
        num_classes: The classifier's outputs, or 0 for no classifier.
        global_pool: "avg", "max", "avgmax", or "" to keep the map.
        dims: The channels of each stage.
        depths: The blocks of each stage.
        stem_stride: 4, or 2 or 1 for small images.
        norm_views: Which of MVN's views "bn", "ln" and "in" to mix. ["ln"] is ConvFormer's LayerNorm.
        norm_eps: Added to the variances of MVN.
        splits: The local, intermediate and global share of the mixer's channels, once or for each stage.
        local_kernel: The side of the local filter.
        intermediate_kernel: The side of the intermediate filter.
        global_kernels: The side k of the global filter, once or for each stage.
        global_strips: Whether the global filter is k x 1 then 1 x k, once or for each stage.
        drop_rate: Dropout before the classifier.
        drop_path_rate: Stochastic depth of the last block. It rises evenly from 0 at the first.
        recompute: Whether backward on the CPU runs MVN and the filters again, to keep about 30% less memory.
            The gradients are the same either way. `mvformer_nano` turns it off, to save time instead.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    def __init__(
        self,
        in_chans: int = 3,
        num_classes: int = 1000,
        global_pool: str = "avg",
        *,
        dims: Sequence[int] = (64, 128, 320, 512),
        depths: Sequence[int] = (3, 3, 9, 3),
        stem_stride: int = 4,
        norm_views: Sequence[str] = VIEWS,
        norm_eps: float = 1e-5,
        splits: Sequence[Sequence[float]] | Sequence[float] = SPLITS,
        local_kernel: int = 3,
        intermediate_kernel: int = 7,
        global_kernels: Sequence[int] | int = GLOBAL_KERNELS,
        global_strips: Sequence[bool] | bool = GLOBAL_STRIPS,
        drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
        recompute: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_chans, num_classes, global_pool, dims[-1])
        if stem_stride not in (1, 2, 4):
            raise ValueError(f"stem_stride must be 1, 2 or 4, not {stem_stride!r}")
        dd = {"device": device, "dtype": dtype}
        mvn = partial(MultiViewNorm, eps=norm_eps, views=norm_views, batch_view_limit=BATCH_VIEW_LIMIT)
        norm: Any = bias_free_norm if list(norm_views) == ["ln"] else mvn
        settings = zip(
            _by_stage("dims", dims),
            _by_stage("depths", depths),
            _by_stage("splits", splits if isinstance(splits[0], Sequence) else [splits] * 4),
            _by_stage("global_kernels", global_kernels),
            _by_stage("global_strips", global_strips),
            strict=True,
        )
        rates = iter(torch.linspace(0, drop_path_rate, sum(depths), device="cpu").tolist())
        self.stem = Stem(in_chans, dims[0], stem_stride, **dd)
        self.stages = nn.Sequential()
        self.feature_info = []
        for index, (dim, depth, split, kernel, strips) in enumerate(settings):
            mixer = partial(
                MultiViewTokenMixer,
                split=split,
                local_kernel=local_kernel,
                intermediate_kernel=intermediate_kernel,
                global_kernel=kernel,
                global_strips=strips,
            )
            blocks = [Block(dim, mixer(dim, **dd), norm, index >= 2, next(rates), **dd) for _ in range(depth)]
            for block in blocks:
                block.recompute = recompute
            self.stages.append(Stage(Downsample(dims[index - 1], dim, **dd) if index else nn.Identity(), blocks))
            self.feature_info.append({"num_chs": dim, "reduction": stem_stride << index, "module": f"stages.{index}"})
        self.apply(initialize)
        self.head = Head(dims[-1], num_classes, global_pool, drop_rate, **dd)

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        by_block = [(r"^stages\.(\d+)\.downsample", (0,)), (r"^stages\.(\d+)\.blocks\.(\d+)", None)]
        return {"stem": r"^stem", "blocks": r"^stages\.(\d+)" if coarse else by_block}

    @torch.jit.ignore
    def no_weight_decay(self) -> set[str]:
        return {name for name, _ in self.named_parameters() if ".alpha_" in name}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        """Also accept ConvFormer's state dict, with its `dwconv` keys and 1 x 1 convolutions for linear layers."""
        for key in [key for key in state if key.startswith(f"{prefix}stages.")]:
            if key.endswith(".dwconv.weight"):
                state[key.replace(".dwconv.", ".filters.intermediate.0.")] = state.pop(key)
            elif (".pwconv" in key or ".mlp.fc" in key) and getattr(state[key], "ndim", 0) == 4:
                state[key] = state[key].flatten(1)
        super()._load_from_state_dict(state, prefix, *arguments)


def _by_stage(name: str, value: Any) -> list[Any]:
    """Return an argument as a list of four values, one for each stage."""
    values = list(value) if isinstance(value, Sequence) else [value] * 4
    if len(values) != 4:
        raise ValueError(f"{name} needs a value for each of the four stages, not {value!r}")
    return values


_CFG = default_cfg(pool_size=(7, 7), crop_pct=1.0, first_conv="stem.conv", classifier="head.fc.fc2")
default_cfgs = generate_default_cfgs(
    {f"mvformer_{size}.untrained": _CFG for size in ("nano", "xt", "t", "s", "b")}
    | bundled.cfgs("mvformer_nano", _CFG, 32)
)


def _create(name: str, pretrained: bool, **arguments: Any) -> MVFormer:
    return build(MVFormer, name, pretrained, **{"out_indices": (0, 1, 2, 3)} | arguments)


register("mvformer_nano", _create, dims=(32, 64, 128, 160), depths=(2, 2, 4, 2), recompute=False)
register("mvformer_xt", _create, dims=(64, 128, 320, 512), depths=(2, 2, 4, 2))
register("mvformer_t", _create, dims=(64, 128, 320, 512), depths=(3, 3, 9, 3))
register("mvformer_s", _create, dims=(64, 128, 320, 512), depths=(3, 12, 18, 3))
register("mvformer_b", _create, dims=(96, 192, 384, 576), depths=(3, 12, 18, 3))
