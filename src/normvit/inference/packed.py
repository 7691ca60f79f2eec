"""Layers with folded, packed weights that run straight on the C++ kernels. All work over (N, H, W, C) float32."""

import threading
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.errors import BackendError
from normvit.ops import cpu
from normvit.ops.products import PANEL


def kernels() -> cpu.Kernels:
    if cpu.kernels is None:
        raise BackendError(f"This model was optimized for the CPU kernels, but {cpu.why_missing}.")
    return cpu.kernels


def channels_last(x: Tensor) -> Tensor:
    """(N, C, H, W) as the dense (N, H, W, C) that the kernels read."""
    if not x.is_cpu:
        raise BackendError("This model was optimized on the CPU. Move the original to its device, then optimize it.")
    return x.detach().float().permute(0, 2, 3, 1).contiguous()


class Workspace:
    """Buffers that a model's blocks reuse from call to call. Each thread has its own."""

    MOST_VIEWS = 256

    def __init__(self) -> None:
        self._local = threading.local()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Workspace, ()

    def take(self, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        state = vars(self._local)
        if not state:
            state.update(buffers={}, views={})
        buffers, views = state["buffers"], state["views"]
        if (name, shape) not in views:
            size = torch.Size(shape).numel()
            # A buffer made under inference_mode could not be written to outside it.
            with torch.inference_mode(False):
                grows = name not in buffers or buffers[name].numel() < size
                if grows or len(views) > self.MOST_VIEWS:
                    views.clear()
                if grows:
                    buffers[name] = torch.empty(size, dtype=dtype, device="cpu")
                views[name, shape] = buffers[name][:size].view(shape)
        return views[name, shape]


class PackedConv(nn.Module):
    """activation(x * weight + bias). A weight of (outputs, inputs) is a linear layer."""

    weight: Tensor
    bias: Tensor

    def __init__(
        self, weight: Tensor, bias: Tensor | None, activation: str = "none", stride: int = 1, padding: int = 0
    ) -> None:
        super().__init__()
        filters = (weight[:, :, None, None] if weight.dim() == 2 else weight).float()
        self.outputs, self.size = len(filters), filters.shape[2]
        self.activation, self.stride, self.padding = activation, stride, padding
        panels = F.pad(filters, (0, 0, 0, 0, 0, 0, 0, -self.outputs % PANEL)).unflatten(0, (-1, PANEL))
        self.register_buffer("weight", panels.permute(0, 3, 4, 2, 1).contiguous())
        self.register_buffer("bias", filters.new_zeros(self.outputs) if bias is None else bias.float().clone())

    @classmethod
    def of(cls, conv: Any, scale: Tensor | None = None, shift: Tensor | None = None, activation: str = "none") -> Any:
        """A Conv2d, with a per-channel scale and shift of its output folded in."""
        weight = conv.weight if scale is None else conv.weight * scale[:, None, None, None]
        return cls(weight, conv.bias if shift is None else shift, activation, conv.stride[0], conv.padding[0])

    def forward(self, x: Tensor) -> Tensor:
        if self.padding:
            x = F.pad(x, (0, 0, *[self.padding] * 4))
        sides = [max((side - self.size) // self.stride + 1, 0) for side in x.shape[1:3]]
        return self.into(x.new_empty(len(x), *sides, self.outputs), x)

    def into(self, y: Tensor, x: Tensor, keep: Tensor | None = None) -> Tensor:
        """Write the result to y, added to keep * y if `keep` is given."""
        if y.numel() or len(x):
            kernels().packed_conv(x, self.weight, self.bias, self.stride, self.activation, keep, y)
        return y


class PackedMlp(nn.Module):
    """Adds second(first(x)) to keep * stream."""

    # Hidden values computed at a time, few enough to stay in cache between the two products.
    HIDDEN_VALUES = 1 << 20
    keep: Tensor

    def __init__(self, first: PackedConv, second: PackedConv, keep: Tensor, workspace: Workspace) -> None:
        super().__init__()
        self.first, self.second, self.workspace = first, second, workspace
        self.register_buffer("keep", keep.clone())

    def forward(self, x: Tensor, stream: Tensor) -> None:
        rows, width = (1, 1, -1, x.shape[-1]), self.first.outputs
        parts = -(-x.numel() // x.shape[-1] * width // self.HIDDEN_VALUES)
        if parts == 1:
            self.second.into(stream, self.first.into(self.workspace.take("hidden", *x.shape[:3], width), x), self.keep)
            return
        for part, into in zip(x.view(rows).chunk(parts, 2), stream.view(rows).chunk(parts, 2), strict=True):
            hidden = self.first.into(self.workspace.take("hidden", 1, 1, part.shape[2], width), part)
            self.second.into(into, hidden, self.keep)
