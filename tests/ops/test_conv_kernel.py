"""The convolution kernels against PyTorch's convolution in float64."""

import copy

import pytest
import torch
from equations import assert_near, fused_steps
from torch import nn

from normvit.engine.narrow_maps import keep_narrow_maps_in_float32
from normvit.ops import cpu
from normvit.ops.conv import convolve

# The input's shape, then the outputs, side, stride, padding and whether there is a bias.
CASES = [
    ((3, 3, 37, 29), 16, 3, 2, 1, False),
    ((2, 3, 33, 40), 32, 7, 4, 2, True),
    ((9, 37, 5, 6), 80, 3, 1, 1, True),
    ((11, 32, 13, 1), 48, 3, 2, 1, False),
    ((5, 8, 9, 9), 16, 2, 3, 0, True),
]


@pytest.fixture(autouse=True)
def on_our_products(kernels, monkeypatch):
    if not cpu.has_wide_vectors():
        pytest.skip("the portable build uses PyTorch's products")
    monkeypatch.setattr(kernels, "on_amd", True)


def results(run, conv, x):
    x = x.detach().requires_grad_()
    y = run(x, conv)
    grad = torch.arange(y.numel()).view(y.shape).cos().bfloat16().to(y.dtype)
    return [y, *torch.autograd.grad(y, [x, *conv.parameters()], grad)]


@pytest.mark.parametrize("precision", ["float32", "autocast", "bfloat16"])
@pytest.mark.parametrize("case", CASES)
def test_output_and_gradients(kernels, case, precision):
    if precision != "float32" and not kernels.has_bfloat16_products:
        pytest.skip("no bfloat16 products")
    shape, *sizes, bias = case
    conv, x = nn.Conv2d(shape[1], *sizes, bias=bias), torch.randn(shape)
    x = x.bfloat16() if precision == "bfloat16" else x
    wanted = results(lambda x, conv: conv(x), copy.deepcopy(conv).double(), x.double())
    keep_narrow_maps_in_float32(conv)
    with torch.autocast("cpu", enabled=precision != "float32"):
        found = results(convolve, conv, x)
    assert fused_steps(found[0]) == 1
    for result, right in zip(found, wanted, strict=True):
        assert_near(result, right, 2e-5 if precision == "float32" else 2e-2)


def test_the_same_bits_at_any_thread_count():
    conv, x, threads = nn.Conv2d(5, 16, 3, 2, 1), torch.randn(7, 5, 30, 30), torch.get_num_threads()
    wanted = results(convolve, conv, x)
    try:
        for count in (1, 2, 3, 7):
            torch.set_num_threads(count)
            assert all(map(torch.equal, results(convolve, conv, x), wanted))
    finally:
        torch.set_num_threads(threads)


def test_a_hook_still_runs():
    conv, x = nn.Conv2d(3, 16, 3), torch.randn(2, 3, 12, 12)
    conv.register_forward_hook(lambda *call: call[2] * 0)
    assert not convolve(x, conv).any()
