"""The products of csrc/product, each against exact arithmetic."""

import pytest
import torch
import torch.nn.functional as F
from equations import assert_near
from torch.utils.dlpack import to_dlpack

from normvit.inference.int8 import quantize
from normvit.inference.native import Call, Fused, Workspace, library
from normvit.inference.packing import Packer, packed

# (tokens, inputs, outputs): every height and width of a tile, and inputs that end inside a group of four.
SHAPES = [(tokens, 3 + 5 * tokens, outputs) for tokens in range(1, 8) for outputs in (1, 17, 47, 64)]
SHAPES += [(101, 2051, 131)]


@pytest.fixture(params=["pairs", "dot"])
def int8_product(request, kernels):
    """Runs x (tokens, inputs) through int8 weights, with all scales at one."""
    native, vnni = library(), request.param == "dot"
    if not native.has_int8 or (vnni and not native.has_vnni):
        pytest.skip(f"this CPU has no such int8 kernel for {kernels.instruction_set}")

    def product(x, weight, activation="none"):
        (outputs, inputs), y = weight.shape, x.new_empty(1, 1, len(x), len(weight))
        rows = [torch.zeros(outputs), torch.ones(outputs), torch.ones(inputs), torch.zeros(inputs)]
        layer = Call("int8_linear", *map(to_dlpack, [packed(weight.to(torch.int8)), *rows]))
        sequence = native.sequence([native.step(Call("conv", [layer], 1, 1, 0, activation), vnni, False)])
        sequence.run(torch.get_num_threads(), native.Workspace(), to_dlpack(x[None, None]), to_dlpack(y))
        return y[0, 0]

    # The steps between a token's least and greatest values, for weights up to a given size.
    product.intervals = lambda largest: 254 if vnni or largest <= native.largest_weight_without_vnni else 126
    return product


@pytest.mark.parametrize("largest", [64, 127])
def test_int8_equals_the_integer_product(int8_product, largest):
    intervals = int8_product.intervals(largest)
    for tokens, inputs, outputs in SHAPES:
        # Whole numbers that span the codes, so that a token's scale is one and nothing is rounded.
        x, weight = (
            torch.randint(intervals + 1, (tokens, inputs)),
            torch.randint(-largest, largest + 1, (outputs, inputs)),
        )
        x[:, 0], x[:, -1], weight[0, 0] = 0, intervals, largest
        x -= torch.randint(intervals + 1, (tokens, 1))
        assert torch.equal(int8_product(x.float(), weight), (x @ weight.T).float())


@pytest.mark.parametrize("largest", [64, 65, 127])
def test_int8_never_saturates(int8_product, largest):
    intervals = int8_product.intervals(largest)
    x, weight = torch.full((7, 4096), intervals), torch.tensor([[largest], [-largest]]).expand(2, 4096)
    assert torch.equal(int8_product(x.float(), weight), (x @ weight.T).float())
    # A zero point that is rounded up gives the greatest values the spare code.
    x = x - 0.25
    x[:, 0] = -0.25
    assert torch.equal(int8_product(x, weight), (x.round().long() @ weight.T).float())


@pytest.mark.parametrize("spread", [1, 8])
def test_weights_rounded_in_runs_give_the_integer_product(int8_product, monkeypatch, spread):
    monkeypatch.setattr("normvit.inference.int8._MAX_RUN_NOISE", 100)
    for tokens, inputs, outputs in SHAPES:
        # A large spread puts most weights at the ends of their range, so that runs need factors of 2 and 4.
        exact = (spread * torch.randn(outputs, inputs)).clamp(-3, 3)
        weight = quantize(exact, torch.zeros(outputs), None, False, 64).codes.long()
        x = 254 * torch.randint(2, (tokens, inputs))
        x[:, 0], x[:, -1], x[0, 1:] = 0, 254, 254
        assert torch.equal(int8_product(x.float(), weight), (x @ weight.T).float())


def test_each_token_is_rounded_on_its_own_range(int8_product):
    x = torch.randn(40, 37) * torch.logspace(-20, 20, 40)[:, None]
    x[::3], x[1::3], x[:, 5], x[7] = x[::3].abs(), -x[1::3].abs(), 0, 0
    found = int8_product(x, torch.eye(37))
    step = (x.amax(1, keepdim=True) - x.amin(1, keepdim=True)) / 254
    assert ((found - x).abs() <= 0.501 * step).all() and not found[:, 5].any()


def test_gelu_after_int8_is_near_the_exact_one(int8_product):
    x = torch.randn(200, 37) * torch.logspace(-1, 2, 200)[:, None]
    wanted = F.gelu(int8_product(x, torch.eye(37)).double())
    assert (int8_product(x, torch.eye(37), "gelu") - wanted).abs().max() < 2e-4


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_int8_never_swallows_nan_or_infinity(int8_product, bad):
    x = torch.randn(37, 37).fill_diagonal_(bad)
    x[9, 9] = 0
    assert int8_product(x, torch.ones(3, 37)).isnan().all(1).tolist() == [token != 9 for token in range(37)]


@pytest.mark.parametrize(
    ("inputs", "size", "stride", "outputs"), [(11, 1, 1, 5), (11, 1, 2, 150), (3, 3, 2, 48), (11, 7, 4, 33)]
)
def test_float_convolution(kernels, inputs, size, stride, outputs):
    conv, x = torch.nn.Conv2d(inputs, outputs, size, stride, size // 2), 4 * torch.randn(2, inputs, 23, 17)
    fused = Fused([Packer().conv(conv, Packer().read(conv), "gelu")], Workspace(), channels_first=True)
    assert_near(fused(x), F.gelu(conv.double()(x.double())), 2e-6)


def test_training_product_with_either_order_of_weights(kernels):
    for tokens, inputs, outputs in [*SHAPES, (500, 300, 250)]:
        x, weight, bias = torch.randn(tokens, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
        for arranged in (weight, weight.T.contiguous().T):
            kernels.linear(x, arranged, bias, False, y := x.new_empty(tokens, outputs))
            assert_near(y, F.linear(x.double(), weight.double(), bias.double()))
    for damaged in (
        [x[:, 1:], weight, bias, y],
        [x, weight[1:], bias, y],
        [x, weight, bias[1:], y],
        [x, weight, None, y.T],
    ):
        with pytest.raises(ValueError, match=r"wrong|contiguous"):
            kernels.linear(*damaged[:3], False, damaged[3])
