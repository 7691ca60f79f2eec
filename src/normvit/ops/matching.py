"""Decides which modules may be fused, for training, `optimize` and the ONNX export alike.

Fused code reads a module's weights and never calls it, so it would lose a hook, a subclass or a replaced method.
"""

from typing import Any, TypeVar

import torch
from torch import nn

from normvit.ops.tensors import is_readable

_Hook = TypeVar("_Hook")
_WORKAROUNDS: list[object] = []


def workaround(hook: _Hook) -> _Hook:
    """Mark a forward hook that only avoids a bug in PyTorch's own kernel, so that fused code may leave it out."""
    _WORKAROUNDS.append(hook)
    return hook


class CannotFuse(ValueError):
    """Raised where a module must run layer by layer instead of fused. It never reaches the user."""


def require(condition: object) -> None:
    """Raise `CannotFuse` unless the condition holds."""
    if not condition:
        raise CannotFuse


def is_fusable(module: Any, *kinds: type) -> bool:
    """Return whether the module is exactly one of `kinds`, with no hook, replaced method or unsupported setting."""
    return (
        type(module) in kinds
        and not module._forward_pre_hooks
        and (not module._forward_hooks or all(hook in _WORKAROUNDS for hook in module._forward_hooks.values()))
        and not (module._backward_hooks or module._backward_pre_hooks)
        and not nn.modules.module._has_any_global_hook()
        and not any(map(callable, module.__dict__.values()))
        and _has_supported_settings(module)
    )


def _has_supported_settings(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv2d):
        return layer.dilation == (1, 1) and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    if isinstance(layer, (nn.BatchNorm2d, nn.SyncBatchNorm)):
        return layer.running_mean is not None and layer.running_var is not None
    if isinstance(layer, nn.LayerNorm):
        return len(layer.normalized_shape) == 1
    return not isinstance(layer, nn.GELU) or layer.approximate == "none"


def is_depthwise_filter(conv: Any) -> bool:
    """Return whether this is a fusable depthwise convolution that keeps the height and width of its input."""
    return (
        is_fusable(conv, nn.Conv2d)
        and conv.groups == conv.in_channels == conv.out_channels
        and conv.stride == (1, 1)
        and conv.kernel_size == (2 * conv.padding[0] + 1, 2 * conv.padding[1] + 1)
    )


def match(module: Any, *kinds: type) -> Any:
    """Return a module's layers in the form that fused kernels take, or raise `CannotFuse`. It must be of `kinds`.

    A module made of several layers has a `describe` method. A single layer, such as `nn.Linear`, describes itself.
    """
    require(is_fusable(module, *kinds))
    return module.describe() if hasattr(type(module), "describe") else module


def describe_for_inference(module: Any, *kinds: type) -> Any:
    """Return a module's layers as fused kernels take them, or None unless it is fusable, float32 and on the CPU."""
    try:
        description = match(module, *kinds)
    except CannotFuse:
        return None
    return description if is_float32_on_cpu(module) else None


def is_float32_on_cpu(module: nn.Module) -> bool:
    """Return whether the CPU kernels can read all of a module's weights."""
    tensors = [*module.parameters(), *module.buffers()]
    return all(is_readable(x) and x.is_cpu and x.dtype in (torch.float32, torch.int64) for x in tensors)
