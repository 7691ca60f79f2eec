"""The descriptions that blocks give of themselves: which layers they hold, and in what arrangement.

`matching.match` gets them from a module's `describe` method. Fused training (`ops.branches`), the native inference
steps (`inference.steps`) and the ONNX export (`exporting.folding`) are all built from them.
"""

from typing import Any, NamedTuple

from torch import Tensor, nn

from normvit.ops.matching import match, require


class StarReluMlp(NamedTuple):
    """MVFormer's MLP: second(scale * relu(first(x))^2 + bias)."""

    first: nn.Linear
    scale: Tensor
    bias: Tensor
    second: nn.Linear

    def folded_second(self) -> tuple[Tensor, Tensor]:
        """Return the second layer's weight and bias, with StarReLU's scale and bias folded into them."""
        return self.second.weight * self.scale, bias_of(self.second) + self.second.weight.sum(1) * self.bias


class Mixer(NamedTuple):
    """MVFormer's token mixer: second(filters(scale * relu(first(x))^2 + bias))."""

    first: nn.Linear
    scale: Tensor
    bias: Tensor
    # For each group of channels, one depthwise filter, or a filter and the 1 x k strip that follows it.
    filters: list[nn.Sequential]
    second: nn.Linear

    @property
    def widths(self) -> list[Any]:
        """The number of channels in each group."""
        return [group[0].out_channels for group in self.filters]

    def folded_scale(self) -> tuple[Tensor, float]:
        """Split StarReLU's scale into a factor for the first linear layer's weights and a sign for the second's.

        StarReLU's bias, times the second factor, must stay where it is, because the filters pad with zeros.
        """
        return self.scale.abs().sqrt(), -1.0 if self.scale < 0 else 1.0


class GeluMlp(NamedTuple):
    """The MLP of ViBid and of a ViT: second(gelu(first(x)))."""

    first: nn.Linear
    second: nn.Linear


class Attention(NamedTuple):
    """Self-attention between two linear layers. `kind` is "binorm", "none" or "softmax"."""

    qkv: nn.Linear
    projection: nn.Linear
    heads: int
    kind: str


class ClassAttention(NamedTuple):
    """Attention in which only the first token has a query. `kind` is as in `Attention`."""

    q: nn.Linear
    kv: nn.Linear
    projection: nn.Linear
    heads: int
    kind: str


class LocalConvs(NamedTuple):
    """ViBid's two depthwise filters: second(bn(gelu(first(x))))."""

    first: nn.Conv2d
    bn: Any
    second: nn.Conv2d


class Branch(NamedTuple):
    """A residual branch: residual_scale * x + drop_path(alpha * body(norm(x)) + beta). A None term is left out."""

    # An `nn.LayerNorm` or a `MultiViewNorm`.
    norm: Any
    body: Any
    drop_path: Any
    residual_scale: Tensor | None = None
    alpha: Any = None
    beta: Any = None

    def draw_keep_factors(self, x: Tensor) -> Tensor | None:
        """Draw stochastic depth's factor for each sample of x, as (N,). Return None if nothing is dropped."""
        drops = self.drop_path.training and getattr(self.drop_path, "drop_prob", 0)
        return self.drop_path(x.new_ones(len(x))) if drops else None


class Conv(NamedTuple):
    """A square, ungrouped convolution, then an optional BatchNorm, then the activation "none" or "gelu"."""

    conv: nn.Conv2d
    bn: Any = None
    activation: str = "none"


class ClassPool(NamedTuple):
    """A class token, and for each block that updates it, the attention branch and the MLP branch."""

    token: Tensor
    blocks: list[tuple[Branch, Branch]]


class EmbedTokens(NamedTuple):
    """A ViT's first tokens: `prefix` rows of `table` (class and registers), then each patch plus its own row."""

    table: Tensor
    prefix: int


class TokenMean(NamedTuple):
    """The mean of `tokens` of an image's tokens, from `first` on."""

    channels: int
    first: int
    tokens: int


def match_square_conv(conv: Any) -> nn.Conv2d:
    """Return a convolution if it is square, ungrouped and fusable, or raise `CannotFuse`."""
    match(conv, nn.Conv2d)
    require(all(rows == columns for rows, columns in (conv.kernel_size, conv.stride, conv.padding)))
    require(conv.groups == 1 and conv.padding[0] < conv.kernel_size[0])
    return conv


def bias_of(layer: Any) -> Tensor:
    """Return a layer's bias, or zeros if it has none."""
    return layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
