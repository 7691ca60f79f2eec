"""The base class and the factory that give MVFormer and ViBid timm's model interface."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import trunc_normal_
from timm.models import build_model_with_cfg, register_model, resolve_pretrained_cfg
from timm.models._features import feature_take_indices
from torch import Tensor, nn

from normvit.errors import NoPretrainedWeights
from normvit.models import bundled


class Backbone(nn.Module):
    """timm's model interface for a stem, stages over (N, C, H, W), and a head with `norm`, `fc` and `reset`."""

    def __init__(self, in_chans: int, num_classes: int, global_pool: str, num_features: int) -> None:
        super().__init__()
        self.in_chans, self.num_classes, self.global_pool = in_chans, num_classes, global_pool
        self.num_features = self.head_hidden_size = num_features
        self.stem: Any
        self.stages: nn.Sequential
        self.feature_info: list[dict[str, Any]]
        self.head: Any

    @torch.jit.ignore
    def set_grad_checkpointing(self, enable: bool = True) -> None:
        for stage in self.stages:
            stage.grad_checkpointing = enable  # type: ignore[assignment]

    @torch.jit.ignore
    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        like = next(self.parameters())
        pool = self.global_pool if global_pool is None else global_pool
        self.head.reset(self.num_features, num_classes, pool, device=like.device, dtype=like.dtype)
        self.head.train(self.head.training)
        self.num_classes, self.global_pool = num_classes, pool

    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | list[int] | None = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """Return the chosen stages' outputs. `norm` is ignored, since the only final norm comes after the pooling."""
        if output_fmt not in ("NCHW", "NHWC", "NLC"):
            raise ValueError(f"output_fmt must be NCHW, NHWC or NLC, not {output_fmt}")
        taken, last = feature_take_indices(len(self.stages), indices)
        intermediates = []
        x = self.stem(x)
        for index, stage in enumerate(self.stages):
            if index <= last or not (stop_early or intermediates_only):
                x = stage(x)
            if index in taken:
                intermediates.append(x)
        if output_fmt != "NCHW":
            intermediates = [y.permute(0, 2, 3, 1) for y in intermediates]
        if output_fmt == "NLC":
            intermediates = [y.flatten(1, 2) for y in intermediates]
        if intermediates_only:
            return intermediates
        return x, intermediates

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """Drop the stages after the last of `indices`, and with them the head."""
        taken, last = feature_take_indices(len(self.stages), indices)
        if prune_head or last < len(self.stages) - 1:
            self.stages = self.stages[: last + 1].train(self.stages.training)
            self.num_features = self.head_hidden_size = self.feature_info[last]["num_chs"]
            self.head.norm = nn.Identity()
            self.reset_classifier(0, "")
        return taken

    def forward_features(self, x: Tensor) -> Tensor:
        return self.stages(self.stem(x))

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(x, pre_logits)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))


def initialize(module: nn.Module) -> None:
    """Give a convolution or linear layer truncated normal weights and a zero bias."""
    if isinstance(module, nn.Conv2d | nn.Linear):
        trunc_normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def default_cfg(**overrides: Any) -> dict[str, Any]:
    """Return timm's pretrained config for ImageNet at 224 px, with these overrides."""
    return {
        "num_classes": 1000,
        "input_size": (3, 224, 224),
        "interpolation": "bicubic",
        "mean": IMAGENET_DEFAULT_MEAN,
        "std": IMAGENET_DEFAULT_STD,
        "license": "apache-2.0",
        **overrides,
    }


def register(name: str, create: Callable[..., Backbone], **size: Any) -> None:
    """Register a model name with timm. It calls create(name, pretrained, **arguments), with `size` as defaults."""

    def entry_point(pretrained: bool = False, **arguments: Any) -> Backbone:
        return create(name, pretrained, **size | arguments)

    # timm takes the model's name from the function, and its `default_cfgs` from the function's module.
    entry_point.__name__, entry_point.__qualname__, entry_point.__module__ = name, name, create.__module__
    setattr(sys.modules[create.__module__], name, register_model(entry_point))


def build(family: type[Backbone], name: str, pretrained: bool, out_indices: tuple[int, ...], **arguments: Any) -> Any:
    """Build a registered model through timm, with the bundled weights or the caller's own if `pretrained`."""
    overlay = arguments.get("pretrained_cfg_overlay") or {}
    names_own_weights = any(overlay.get(key) for key in ("file", "state_dict", "url", "hf_hub_id"))
    if not arguments.get("pretrained_cfg") and (names_own_weights or not pretrained):
        # Not the default tag's config, which describes the bundled weights: their size, and no classes.
        arguments["pretrained_cfg"] = "untrained"
    cfg = resolve_pretrained_cfg(name, arguments.get("pretrained_cfg"), overlay)
    if pretrained and bundled.is_bundled_file(cfg.file):
        # timm would drop the classifier that the filter adds, and then stop checking the other names.
        classes = arguments.get("num_classes") or 0
        arguments["pretrained_cfg_overlay"] = overlay | {"num_classes": classes}
        arguments["pretrained_filter_fn"] = bundled.checkpoint_filter_fn
    if pretrained and not (cfg.has_weights or cfg.state_dict):
        raise NoPretrainedWeights(
            f"No pretrained weights exist for {name} yet: its paper released none. Use pretrained=False, "
            f"take {' or '.join(bundled.TAGS)}, which come with weights, "
            "build ViBid-S from DINOv2 with `normvit train DATA --model vibid_s --pretrained`, "
            "start an MVFormer from timm's ConvFormer with normvit.from_convformer, "
            'or open a run that you trained with timm.create_model("local-dir:RUN/best", pretrained=True).'
        )
    features = {"flatten_sequential": True, "out_indices": out_indices}
    return build_model_with_cfg(family, name, pretrained, feature_cfg=features, **arguments)
