"""Multi-view normalization (MVN): a learned mix of batch, layer and instance normalization."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from normvit.ops.matching import require
from normvit.ops.mvn import mvn
from normvit.ops.ranks import name_of

VIEWS = ("bn", "ln", "in")
# Running statistics that do not fit an image leave the batch view unbounded, and squaring activations then overflow
# within a few blocks. In a training batch of N images no image passes sqrt(N), so this limit is that of 4,096 images.
BATCH_VIEW_LIMIT = 64.0


class FoldedViews(NamedTuple):
    """MVN in eval mode: layer_gain * LN(x) + instance_gain * IN(x) + batch_gain * (x - batch_mean) + bias.

    For each sample, batch_gain is divided by max(1, inverse_limit * the root mean square of x - batch_mean).
    """

    layer_gain: Tensor
    instance_gain: Tensor
    batch_gain: Tensor
    batch_mean: Tensor
    inverse_limit: Tensor
    bias: Tensor


class MultiViewNorm(nn.Module):
    """Multi-view norm of (N, ..., C): (alpha_bn * BN(x) + alpha_ln * LN(x) + alpha_in * IN(x)) * weight + bias.

    Args:
        num_features: The channels, C.
        eps: Added to each view's variance.
        momentum: The share of a batch in the running statistics, or None for a cumulative average.
        views: Which of "bn", "ln" and "in" to mix. The alpha of a view that is left out is None.
        batch_view_limit: With running statistics, a sample's channel whose BN(x) has a larger root mean square than
            this is scaled down to it. The default is just enough to keep a deep model finite in float32 and bfloat16.
            MVFormer sets 64. Batch statistics are never limited.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    if TYPE_CHECKING:  # The alphas may be None, which TorchScript would refuse with these annotations.
        alpha_bn: Tensor
        alpha_ln: Tensor
        alpha_in: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        *,
        views: Sequence[str] = VIEWS,
        batch_view_limit: float = 1e5,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if not views or not set(views) <= set(VIEWS):
            raise ValueError(f"views must be a list of one or more of {VIEWS}, not {views!r}")
        if not batch_view_limit >= 1:
            raise ValueError(f"batch_view_limit must be at least 1, not {batch_view_limit!r}")
        self.num_features, self.eps, self.batch_view_limit = num_features, eps, float(batch_view_limit)
        # The layer view is LayerNorm at 0, RMSNorm at -1, and above 0 GroupNorm with that many groups.
        self.layer_groups = 0
        self.layer_eps = eps
        # True if this norm replaced one without batch statistics, so that `calibrate` must measure them.
        self.has_new_statistics = False
        ones = torch.ones(num_features, device=device, dtype=dtype)
        for view in VIEWS:
            self.register_parameter(f"alpha_{view}", nn.Parameter(ones.clone()) if view in views else None)
        self.weight = nn.Parameter(ones)
        self.bias = nn.Parameter(torch.zeros_like(ones))
        # A child that holds the statistics and is never called. SyncBatchNorm conversion and freezing replace it.
        self.bn: Any = nn.BatchNorm2d(num_features, eps, momentum, affine=False, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            nn.init.constant_(parameter, 0.0 if name == "bias" else 1.0)

    def stacked_parameters(self) -> Tensor:
        """Return alpha_bn, alpha_ln, alpha_in, weight and bias as one (5, C) tensor. A disabled norm's alpha is 0."""
        alpha_bn = torch.zeros_like(self.weight) if self.alpha_bn is None else self.alpha_bn
        alpha_ln = torch.zeros_like(self.weight) if self.alpha_ln is None else self.alpha_ln
        alpha_in = torch.zeros_like(self.weight) if self.alpha_in is None else self.alpha_in
        bias: Tensor = self.bias
        if self.bn.weight is not None:
            # timm gives the child an affine when it freezes or unfreezes it.
            bias = bias + self.weight * alpha_bn * self.bn.bias
            alpha_bn = alpha_bn * self.bn.weight
        return torch.stack([alpha_bn, alpha_ln, alpha_in, self.weight, bias])

    def epsilons(self) -> list[float]:
        """Return the eps of the batch, layer and instance norms, then the relative eps that caps the batch norm."""
        uses_batch = hasattr(self.bn, "momentum") and self.bn.training
        return [self.bn.eps, self.layer_eps, self.eps, 0.0 if uses_batch else self.batch_view_limit**-2.0]

    def describe(self) -> "MultiViewNorm":
        """Return this layer for fusing, or raise `CannotFuse` if it has no running statistics."""
        require(getattr(self.bn, "running_var", None) is not None)
        return self

    def folded(self) -> FoldedViews:
        """Return the parameters and running statistics, multiplied out for inference."""
        alpha_bn, alpha_ln, alpha_in, weight, bias = self.stacked_parameters()
        mean, rstd = self.bn.running_mean, torch.rsqrt(self.bn.running_var + self.bn.eps)
        gains = alpha_ln * weight, alpha_in * weight, alpha_bn * weight * rstd
        return FoldedViews(*gains, mean, rstd / self.batch_view_limit, bias)

    def normalize(self, x: Tensor) -> Tensor:
        """Return MVN of a channels-last x. Subclasses call it from their own `forward`."""
        parameters, eps, groups = self.stacked_parameters(), self.epsilons(), self.layer_groups
        mean, variance = self.bn.running_mean, self.bn.running_var
        if not hasattr(self.bn, "momentum"):  # A FrozenBatchNorm2d.
            return mvn(x, parameters, eps, groups, mean, variance, None, None, False, "")
        else:
            training, group_name = self.bn.training, ""
            if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
                if training and hasattr(self.bn, "process_group"):
                    group_name = name_of(self.bn.process_group)
            tracked = self.bn.num_batches_tracked if self.bn.track_running_stats else None
            return mvn(x, parameters, eps, groups, mean, variance, tracked, self.bn.momentum, training, group_name)

    def forward(self, x: Tensor) -> Tensor:
        return self.normalize(x)

    def extra_repr(self) -> str:
        views = [view for view in VIEWS if getattr(self, f"alpha_{view}") is not None]
        return f"{self.num_features}, eps={self.eps}, views={views}"


class MultiViewNorm2d(MultiViewNorm):
    """MVN over (N, C, H, W). The output has the input's memory format.

    Args:
        num_features: The channels, C.
        eps: Added to each view's variance.
        momentum: The share of a batch in the running statistics, or None for a cumulative average.
        views: Which of "bn", "ln" and "in" to mix.
        batch_view_limit: As in `MultiViewNorm`.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    def forward(self, x: Tensor) -> Tensor:
        return _in_format_of(x, self.normalize(x.movedim(1, -1)).movedim(-1, 1))


def _in_format_of(x: Tensor, y: Tensor) -> Tensor:
    """Return y, made contiguous if x is."""
    return y.contiguous() if x.is_contiguous() else y


torch.fx.wrap("mvn")
torch.fx.wrap("_in_format_of")
