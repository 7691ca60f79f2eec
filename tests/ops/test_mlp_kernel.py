"""The kernels for a whole MLP against its equation in float64."""

import pytest
import torch
import torch.nn.functional as F
from equations import assert_matches, assert_near, randomized

import normvit
from normvit.models import mvformer_blocks, vibid_blocks
from normvit.ops import cpu
from normvit.ops.launch import mlp


def inputs(rows, width, hidden, activation):
    first, second = torch.randn(hidden, width) / width**0.5, torch.randn(width, hidden) / hidden**0.5
    bias, star = (torch.randn(hidden), None) if activation == "gelu" else (None, torch.tensor([0.8, -0.4]))
    return torch.randn(rows, width), torch.randn(rows, width), first, bias, star, second


def on_kernels(dtype, grad, x, first, bias, star, second):
    y, hidden = mlp.forward(x, first, bias, star, second, dtype, x.dtype)
    *grads, sums = mlp.backward(grad, x, hidden, first, star, second)
    return [y, *grads, sums[0] if star is None else sums.sum(1)]


@pytest.mark.parametrize("activation", ["gelu", "star_relu"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16 products", "bfloat16"])
@pytest.mark.parametrize("sizes", [(1, 32, 32), (193, 160, 96), (7001, 32, 128)])
def test_output_and_gradients(kernels, sizes, precision, activation):
    if precision != "float32" and not kernels.has_bfloat16_products:
        pytest.skip("no bfloat16 products")
    grad, x, *parameters = inputs(*sizes, activation)
    if precision == "bfloat16":
        grad, x = grad.bfloat16(), x.bfloat16()
    found = on_kernels(torch.float32 if precision == "float32" else torch.bfloat16, grad, x, *parameters)
    x, first, bias, star, second = (t if t is None else t.double().requires_grad_() for t in (x, *parameters))
    z = F.linear(x, first, bias)
    y = F.linear(F.gelu(z) if star is None else star[0] * z.relu().square() + star[1], second)
    wanted = [y, *torch.autograd.grad(y, [x, first, second, bias if star is None else star], grad.double())]
    for result, right in zip(found, wanted, strict=True):
        assert_near(result, right, 2e-5 if precision == "float32" else 3e-2)


def test_the_same_bits_at_any_thread_count(kernels):
    arguments, threads = inputs(1500, 32, 96, "gelu"), torch.get_num_threads()
    wanted = on_kernels(torch.float32, *arguments)
    try:
        for count in (1, 2, 3, 7):
            torch.set_num_threads(count)
            assert all(map(torch.equal, on_kernels(torch.float32, *arguments), wanted))
    finally:
        torch.set_num_threads(threads)


def test_widths_that_are_not_whole_vectors_are_refused(kernels):
    arguments = inputs(8, 24, 96, "gelu")
    assert not mlp.fits(arguments[2], arguments[5])
    with pytest.raises(ValueError, match="multiples of 32"):
        on_kernels(torch.float32, *arguments)


@pytest.mark.parametrize("family", ["mvformer", "vibid"])
def test_a_small_block_uses_them(kernels, family, monkeypatch):
    monkeypatch.setattr(kernels, "on_amd", True)
    calls, backward = [], mlp.backward
    monkeypatch.setattr(mlp, "backward", lambda *arguments: calls.append(1) or backward(*arguments))
    if family == "vibid":
        block = vibid_blocks.Block(32, {"num_heads": 2, "attn_dim": 16}, False, 1.0, 0.0)
        x = torch.randn(3, 32, 9, 7)
    else:
        block = mvformer_blocks.Block(32, normvit.MultiViewTokenMixer(32), normvit.MultiViewNorm, True, 0.0)
        x = torch.randn(3, 9, 7, 32)
    assert_matches(randomized(block), x)
    assert len(calls) == cpu.has_wide_vectors()
