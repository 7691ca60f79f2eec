"""ViBid (Song and Lee, UAI 2023): a vision transformer whose BiNorm attention is linear in the tokens."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.layers import to_2tuple
from timm.models import generate_default_cfgs
from torch import nn

from normvit.models import bundled
from normvit.models.backbone import Backbone, build, default_cfg, initialize, register
from normvit.models.vibid_blocks import Block, Head, Stem


class ViBid(Backbone):
    """The ViBid model: a convolutional stem, BiNorm blocks (each one of `stages`), and a class-attention head.

    Args:
        in_chans: The image's channels.
        num_classes: The classifier's outputs, or 0 for no classifier.
        global_pool: "token" for class attention, "avg", "max", or "" to keep the map.
        depth: The number of blocks.
        dim: The channels of every block.
        attn_dim: The width of q, k and v over all heads, the paper's h.
        num_heads: The heads, which must divide `attn_dim`.
        img_size: Sets the grid of learned positions. Other sizes work too, through resampling.
        stem_stride: 16, or 8, 4, 2 or 1 for small images.
        attention: "binorm", or one of the paper's ablations: "none" for no norm, or "softmax".
        local_convs: Whether each block has its two depthwise convolutions.
        affine_init: The initial value of each branch's scale.
        drop_rate: Dropout before the classifier.
        drop_path_rate: Stochastic depth of every block.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    def __init__(
        self,
        in_chans: int = 3,
        num_classes: int = 1000,
        global_pool: str = "token",
        *,
        depth: int = 12,
        dim: int = 384,
        attn_dim: int = 128,
        num_heads: int = 8,
        img_size: int | Sequence[int] = 224,
        stem_stride: int = 16,
        attention: str = "binorm",
        local_convs: bool = True,
        affine_init: float = 1.0,
        drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_chans, num_classes, global_pool, dim)
        if stem_stride not in (1, 2, 4, 8, 16):
            raise ValueError(f"stem_stride must be 1, 2, 4, 8 or 16, not {stem_stride!r}")
        dd = {"device": device, "dtype": dtype}
        heads = {"num_heads": num_heads, "attn_dim": attn_dim, "kind": attention}
        self.stem = Stem(in_chans, dim, stem_stride, to_2tuple(img_size), **dd)
        # Every block has the same drop path rate, as in CaiT and XCiT.
        blocks = (Block(dim, heads, local_convs, affine_init, drop_path_rate, **dd) for _ in range(depth))
        self.stages = nn.Sequential(*blocks)
        self.feature_info = [{"num_chs": dim, "reduction": stem_stride, "module": f"stages.{i}"} for i in range(depth)]
        for module in self.stages.modules():
            if isinstance(module, nn.Linear):
                initialize(module)
        self.head = Head(dim, heads, affine_init, drop_rate, **dd)
        self.reset_classifier(num_classes)

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        return {"stem": r"^stem", "blocks": r"^stages\.(\d+)"}

    @torch.jit.ignore
    def no_weight_decay(self) -> set[str]:
        return {name for name, _ in self.named_parameters() if name.endswith(("pos_embed", "cls_token"))}


_CFG = default_cfg(pool_size=(14, 14), crop_pct=0.875, first_conv="stem.convs.0", classifier="head.fc")
default_cfgs = generate_default_cfgs(
    {f"vibid_{size}.untrained": _CFG for size in ("nano", "u", "t", "s", "m", "b")}
    | bundled.cfgs("vibid_nano", _CFG, 16)
)


def _create(name: str, pretrained: bool, **arguments: Any) -> ViBid:
    quarters = sorted({(arguments["depth"] * quarter - 1) // 4 for quarter in (1, 2, 3, 4)})
    return build(ViBid, name, pretrained, **{"out_indices": tuple(quarters)} | arguments)


register("vibid_nano", _create, depth=6, dim=128, attn_dim=64, num_heads=4)
register("vibid_u", _create, depth=12, dim=192, attn_dim=96, num_heads=4)
register("vibid_t", _create, depth=24, dim=192, attn_dim=96, num_heads=4)
register("vibid_s", _create, depth=12, dim=384, attn_dim=128, num_heads=8)
register("vibid_m", _create, depth=24, dim=384, attn_dim=128, num_heads=8)
register("vibid_b", _create, depth=24, dim=512, attn_dim=128, num_heads=8)
