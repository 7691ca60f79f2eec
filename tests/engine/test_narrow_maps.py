import copy

import pytest
import torch
from torch import nn

from normvit.engine.narrow_maps import keep_narrow_maps_in_float32


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "columns"),
    [(3, 2, 1, 1), (3, 2, 1, 2), (7, 2, 3, 1), (7, 4, 2, 3), (7, 4, 3, 2), (2, 2, 1, 1)],
)
def test_bf16_gives_the_outputs_and_gradients_of_float32(kernel, stride, padding, columns):
    torch.manual_seed(0)
    plain, x = nn.Conv2d(32, 64, kernel, stride, padding), torch.randn(2, 32, 4, columns)
    guarded = copy.deepcopy(plain)
    keep_narrow_maps_in_float32(guarded)
    torch.testing.assert_close(guarded(x), plain(x))
    plain(x).sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        guarded(x).sum().backward()
    torch.testing.assert_close(guarded.weight.grad, plain.weight.grad, atol=0.05, rtol=0.02)
