import timm
import torch
from equations import assert_near

import normvit
from normvit.engine.machine import kept_for_backward
from normvit.ops.recompute import project


def test_mvformer_keeps_far_less_than_convformer():
    x = torch.randn(2, 3, 96, 96)
    ours, theirs = (kept_for_backward(timm.create_model(name), x) for name in ("mvformer_t", "convformer_s18"))
    assert theirs / ours > 2.5


def test_an_input_that_was_changed_in_place_is_not_rebuilt():
    linear, x = torch.nn.Linear(4, 2), torch.randn(3, 4)
    hidden = normvit.StarReLU()(x).mul_(2)
    project(linear, hidden).sum().backward()
    assert_near(linear.weight.grad, (2 * x.relu() ** 2).sum(0).expand(2, 4))
