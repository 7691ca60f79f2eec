"""The depthwise filters of csrc/steps, whose tiles depend on a map's width."""

import pytest
import torch
from equations import assert_near, randomized

import normvit
from normvit.inference.native import Fused
from normvit.layers import MultiViewTokenMixer
from normvit.models.mvformer_blocks import Block, bias_free_norm


@pytest.mark.parametrize("settings", [{"stage": 2}, {"stage": 3, "intermediate_kernel": 5, "local_kernel": 1}])
def test_every_width_of_a_map(kernels, settings):
    block = randomized(Block(8, MultiViewTokenMixer(8, **settings), bias_free_norm, False, 0.0)).eval()
    fast = normvit.optimize(block)
    assert isinstance(fast, Fused)
    with normvit.backend("reference"):
        for width in range(1, 42):
            x = torch.randn(2, 1 + width % 9, width, 8)
            assert_near(fast(x), block.double()(x.double()))
