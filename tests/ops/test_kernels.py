"""Every build of every kernel against the float64 equations."""

import equations
import pytest
import torch
from equations import assert_matches, assert_near, randomized

import normvit
from normvit.models.vibid_blocks import LocalConvs
from normvit.ops.matmul import Matmul

SHAPES = [(1, 1, 1, 5), (3, 1, 1, 8), (2, 7, 5, 3), (3, 13, 11, 37), (2, 9, 15, 64), (5, 130, 19), (6, 17)]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_mvn(kernels, shape, training):
    layer = randomized(normvit.MultiViewNorm(shape[-1])).train(training)
    # A lone value under batch statistics has a gradient of exactly 0, which float32 reaches as 316 g - 316 g.
    lone = training and shape[:3] == (1, 1, 1)
    assert_matches(layer, torch.randn(shape) * 2 + 0.5, equations.mvn, 1e-4 if lone else 2e-5)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(4, 28, 28, 24), (2, 5, 3, 70)])
def test_mvn_when_the_mean_is_1000_times_the_spread(kernels, shape, training):
    layer = randomized(normvit.MultiViewNorm(shape[-1])).train(training)
    layer.bn.running_mean += 1000
    assert_matches(layer, torch.randn(shape) + 1000, equations.mvn)


@pytest.mark.parametrize("training", [True, False])
def test_mvn_limits_the_batch_view_only_with_running_statistics(kernels, training):
    layer = randomized(normvit.MultiViewNorm(21, batch_view_limit=1.5)).train(training)
    # The first sample is within the limit, the second is too widely spread, and the third is too far off.
    x = torch.randn(3, 5, 4, 21) * torch.tensor([0.3, 40, 1]).view(3, 1, 1, 1)
    x[2] += 9
    assert_matches(layer, x, equations.mvn)


@pytest.mark.parametrize("groups", [-1, 1, 4, 20])
def test_mvn_with_a_group_or_rms_layer_view(kernels, groups):
    layer = randomized(normvit.MultiViewNorm(20))
    layer.layer_groups = groups
    assert_matches(layer, torch.randn(3, 9, 8, 20) + 1, equations.mvn)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_mvn_2d(kernels, memory_format, training):
    layer = randomized(normvit.MultiViewNorm2d(21)).train(training)
    x = torch.randn(3, 21, 6, 13).contiguous(memory_format=memory_format)
    assert_matches(layer, x, lambda exact, x: equations.mvn(exact, x.movedim(1, -1)).movedim(-1, 1))


@pytest.mark.parametrize("shape", [(1,), (3, 7), (2, 33, 17, 19)])
def test_star_relu(kernels, shape):
    equation = lambda exact, x: exact.scale * x.relu() ** 2 + exact.bias  # noqa: E731
    assert_matches(normvit.StarReLU(0.9, -0.4), torch.randn(shape), equation)
    assert_matches(normvit.StarReLU(0.9, -0.4), torch.randn(4, *shape).movedim(0, -1)[..., ::2], equation)


@pytest.mark.parametrize("shape", [(1, 1, 1, 4), (2, 3, 2, 7), (3, 14, 15, 32), (1, 9, 61, 21), (1, 130, 70, 10)])
@pytest.mark.parametrize("stage", [1, 2, 3, 4])
def test_mvtm(kernels, shape, stage):
    assert_matches(randomized(normvit.MultiViewTokenMixer(shape[-1], stage)), torch.randn(shape))


@pytest.mark.parametrize("settings", [{"split": [1, 2, 1]}, {"split": [0, 1, 0], "intermediate_kernel": 5}])
def test_mvtm_ablations(kernels, settings):
    assert_matches(randomized(normvit.MultiViewTokenMixer(12, 1, **settings)), torch.randn(2, 60, 58, 12))


def test_local_convs(kernels):
    assert_matches(randomized(LocalConvs(27)).eval(), torch.randn(3, 6, 10, 27))


@pytest.mark.parametrize(
    ("queries", "keys", "d", "e"), [(1, 2, 3, 3), (1, 197, 16, 16), (131, 70, 24, 9), (9, 9, 80, 80)]
)
def test_binorm(kernels, queries, keys, d, e):
    inputs = [torch.randn(2, 3, tokens, width) for tokens, width in [(queries, d), (keys, d), (keys, e)]]
    exact = [x.double().requires_grad_() for x in inputs]
    actual, expected = normvit.binorm_attention(*(x.requires_grad_() for x in inputs)), equations.binorm(*exact)
    grad = torch.randn_like(actual)
    assert_near(actual, expected)
    grads = torch.autograd.grad(actual, inputs, grad), torch.autograd.grad(expected, exact, grad.double())
    for found, wanted in zip(*grads, strict=True):
        assert_near(found, wanted)


def test_binorm_layer_reads_slices_of_one_projection(kernels):
    assert_matches(normvit.BiNormAttention(20, 3, 18, qkv_bias=False), torch.randn(2, 5, 15, 20))


@pytest.mark.parametrize(
    "make",
    [normvit.MultiViewNorm, lambda _: normvit.StarReLU(), normvit.MultiViewTokenMixer, normvit.BiNormAttention],
)
def test_bfloat16(kernels, make):
    assert_matches(make(40).bfloat16(), torch.randn(2, 9, 10, 40).bfloat16() + 0.3, tolerance=4e-2)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 1, 1), (130, 7, 19), (777, 330, 200), (300, 650, 401), (1801, 33, 6)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_matrix_products(kernels, dtype, rows, inputs, outputs):
    if dtype == torch.bfloat16 and not kernels.has_bfloat16_products:
        pytest.skip("this build or CPU has no bfloat16 products")
    x, weight, grad = torch.randn(rows, inputs), torch.randn(outputs, inputs), torch.randn(rows, outputs)
    matmul, (x64, weight64, grad64) = Matmul(dtype, True), (t.to(dtype).double() for t in (x, weight, grad))
    for given in {torch.float32, dtype}:
        y = matmul.linear(x.to(given), weight, grad[0], torch.float32)
        assert_near(y, x64 @ weight64.t() + grad[0])
        assert torch.equal(matmul.linear(x.to(given), weight, grad[0]), y.to(dtype))
        assert_near(matmul.input_gradient(grad.to(given), weight, torch.float32), grad64 @ weight64)
        assert_near(matmul.weight_gradient(grad.to(given), x.to(dtype)), grad64.t() @ x64)
