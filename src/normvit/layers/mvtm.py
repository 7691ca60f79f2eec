"""The multi-view token mixer (MVTM): local, intermediate and global depthwise filters between two pointwise layers."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.layers.star_relu import StarReLU
from normvit.ops import description
from normvit.ops.depthwise import depthwise
from normvit.ops.dispatch import select
from normvit.ops.matching import is_depthwise_filter, is_fusable, match, require
from normvit.ops.recompute import project

# The paper's Table 1, stage by stage.
SPLITS = ((0.5, 0.5, 0.0), (0.25, 0.5, 0.25), (0.25, 0.5, 0.25), (0.0, 0.5, 0.5))
GLOBAL_KERNELS = (55, 27, 13, 7)
GLOBAL_STRIPS = (True, True, True, False)


class MultiViewTokenMixer(nn.Module):
    """MVFormer's token mixer over (N, H, W, C): depthwise filters of three sizes between two linear layers.

    Args:
        dim: The channels, C. The filters work on twice as many.
        stage: From 1 to 4. It picks the paper's settings, which the arguments below override.
        split: The local, intermediate and global share of the channels.
        local_kernel: The side of the local filter. All three sides must be odd.
        intermediate_kernel: The side of the intermediate filter.
        global_kernel: The side k of the global filter.
        global_strips: Whether the global filter is k x 1 then 1 x k, instead of k x k.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    def __init__(
        self,
        dim: int,
        stage: int = 2,
        *,
        split: Sequence[float] | None = None,
        local_kernel: int = 3,
        intermediate_kernel: int = 7,
        global_kernel: int | None = None,
        global_strips: bool | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if stage not in (1, 2, 3, 4):
            raise ValueError(f"stage must be 1, 2, 3 or 4, not {stage!r}")
        k = GLOBAL_KERNELS[stage - 1] if global_kernel is None else global_kernel
        strips = GLOBAL_STRIPS[stage - 1] if global_strips is None else global_strips
        if any(size < 1 or size % 2 == 0 for size in (local_kernel, intermediate_kernel, k)):
            raise ValueError(f"kernel sizes must be odd, not {local_kernel}, {intermediate_kernel} and {k}")
        sizes = {
            "local": [(local_kernel, local_kernel)],
            "intermediate": [(intermediate_kernel, intermediate_kernel)],
            "global_": [(k, 1), (1, k)] if strips else [(k, k)],
        }
        widths = _widths(2 * dim, SPLITS[stage - 1] if split is None else split)
        dd = {"device": device, "dtype": dtype}
        self.pwconv1 = nn.Linear(dim, 2 * dim, bias=False, **dd)
        self.act1 = StarReLU(**dd)
        self.filters = nn.ModuleDict()
        for (name, group), width in zip(sizes.items(), widths, strict=True):
            if width:
                self.filters[name] = nn.Sequential(*(depthwise_conv(width, size, False, **dd) for size in group))
        self.widths = [width for width in widths if width]
        self.pwconv2 = nn.Linear(2 * dim, dim, bias=False, **dd)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            if self.can_fuse(x):
                hidden = project(self.pwconv1, x)
                return project(self.pwconv2, depthwise(hidden, self.groups(), self.affine(), "squared_relu"))
            return self._mix(project(self.pwconv1, x))
        else:
            return self._mix(self.pwconv1(x))

    def can_fuse(self, x: Tensor) -> bool:
        """Return whether the depthwise kernel may replace the calls of the activation and the filters."""
        return select(x) == "cpu" and is_fusable(self.act1, StarReLU) and self._has_fusable_filters()

    def _mix(self, hidden: Tensor) -> Tensor:
        """Run the layers after `pwconv1` one by one."""
        groups = self.act1(hidden).permute(0, 3, 1, 2).split(self.widths, dim=1)
        mixed = []
        for index, filters in enumerate(self.filters.values()):
            mixed.append(filters(groups[index]))
        return self.pwconv2(torch.cat(mixed, dim=1).permute(0, 2, 3, 1))

    def groups(self) -> list[Any]:
        """Return the `nn.Sequential` of convolutions for each group of channels."""
        return list(self.filters.values())

    def affine(self) -> Tensor:
        """Return the (3, C) scale, shift and bias for the depthwise kernel: StarReLU's scale, its bias, and zeros."""
        return F.pad(torch.cat([self.act1.scale, self.act1.bias]), (0, 1))[:, None].expand(3, sum(self.widths))

    def describe(self) -> description.Mixer:
        require(self._has_fusable_filters())
        first, (scale, bias) = match(self.pwconv1, nn.Linear), match(self.act1, StarReLU)
        mixer = description.Mixer(first, scale, bias, self.groups(), match(self.pwconv2, nn.Linear))
        require(mixer.widths == self.widths)
        return mixer

    def _has_fusable_filters(self) -> bool:
        """Return whether each group is one depthwise filter with no bias, and at most a 1 x k strip after it."""
        return all(
            is_fusable(group, nn.Sequential)
            and all(is_depthwise_filter(conv) and conv.bias is None for conv in group)
            and (len(group) == 1 or (len(group) == 2 and group[1].kernel_size[0] == 1))
            for group in self.groups()
        )


def depthwise_conv(width: int, size: tuple[int, int], bias: bool, **dd: Any) -> nn.Conv2d:
    """Return a depthwise convolution that keeps the height and width of its input."""
    return nn.Conv2d(width, width, size, padding=(size[0] // 2, size[1] // 2), groups=width, bias=bias, **dd)


def _widths(channels: int, split: Sequence[float]) -> list[int]:
    """Divide the channels by these shares. The largest share takes what rounding leaves over."""
    if len(split) != 3 or min(split) < 0 or sum(split) <= 0:
        raise ValueError(f"split must be three shares, such as [0.25, 0.5, 0.25], not {split!r}")
    widths = [int(channels * share / sum(split)) for share in split]
    widths[list(split).index(max(split))] += channels - sum(widths)
    return widths
