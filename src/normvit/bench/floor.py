"""The least time that a model's multiply-adds allow on this CPU."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from normvit.bench.race import Work
from normvit.inference.native import Fused, library
from normvit.inference.packing import Packer
from normvit.ops import backend

# One layer that is large enough to hide what surrounds its product, and small enough to stay in cache.
_TOKENS, _INPUTS, _OUTPUTS = 190, 512, 1024
PROBE_MULTIPLY_ADDS = _TOKENS * _INPUTS * _OUTPUTS


def multiply_adds(forward: Callable[[], object]) -> int:
    """Return the multiply-adds of the products, convolutions and attention that a call runs in PyTorch."""
    with backend("reference"), torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        forward()
    return counter.get_total_flops() // 2


def probes() -> dict[str, Work]:
    """Return, by precision, a call that does PROBE_MULTIPLY_ADDS as fast as the kernels can."""
    conv, x = nn.Conv2d(_INPUTS, _OUTPUTS, 1).requires_grad_(False), torch.randn(1, _TOKENS, 1, _INPUTS)

    # Like trained weights, and unlike uniform ones, these suit the fastest int8 product.
    conv.weight.normal_()

    def probe(packer: Packer) -> Work:
        layer = Fused([packer.conv(conv, packer.read(conv))], packer.workspace, channels_first=False)
        return lambda: layer(x)

    return {"float32": probe(Packer())} | ({"int8": probe(Packer(is_int8=True))} if library().has_int8 else {})
