"""The Triton kernels against the float64 equations: in the interpreter under TRITON_INTERPRET=1, and on a card."""

import copy
import os

import equations
import pytest
import timm
import torch
from equations import assert_matches, assert_near, randomized
from processes import ranks
from samples import TINY, TINY_MVFORMER, TINY_VIBID, flags, last_state, picture, split_folders

import normvit
from normvit.ops import binorm, dispatch, launch

pytest.importorskip("triton")
interpreted = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="needs TRITON_INTERPRET=1")


@pytest.fixture(params=[pytest.param("cpu", marks=interpreted), pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, poisoned_outputs, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with normvit.backend("triton"):
        yield request.param


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(3, 1, 1, 8), (2, 7, 5, 3), (2, 13, 11, 37), (2, 35, 130), (35, 17), (1, 4, 4, 1)])
def test_mvn(device, shape, training):
    layer = randomized(normvit.MultiViewNorm(shape[-1])).train(training).to(device)
    # Over one channel the layer view's gradient is exactly 0, which float32 reaches as 316 g - 316 g.
    assert_matches(layer, torch.randn(shape, device=device) * 2 + 0.5, equations.mvn, 2e-5 if shape[-1] > 1 else 1e-4)


@pytest.mark.parametrize("training", [True, False])
def test_mvn_when_the_mean_is_1000_times_the_spread(device, training):
    layer = randomized(normvit.MultiViewNorm(24)).train(training).to(device)
    layer.bn.running_mean += 1000
    assert_matches(layer, torch.randn(2, 14, 14, 24, device=device) + 1000, equations.mvn)


@pytest.mark.parametrize("training", [True, False])
def test_mvn_limits_the_batch_view_only_with_running_statistics(device, training):
    layer = randomized(normvit.MultiViewNorm(21, batch_view_limit=1.5)).train(training).to(device)
    # The first sample is within the limit, the second is too widely spread, and the third is too far off.
    x = torch.randn(3, 5, 4, 21) * torch.tensor([0.3, 40, 1]).view(3, 1, 1, 1)
    x[2] += 9
    assert_matches(layer, x.to(device), equations.mvn)


@pytest.mark.parametrize("groups", [-1, 4])
def test_mvn_with_a_group_or_rms_layer_view(device, groups):
    layer = randomized(normvit.MultiViewNorm(20)).to(device)
    layer.layer_groups = groups
    assert_matches(layer, torch.randn(3, 9, 8, 20, device=device) + 1, equations.mvn)


def test_running_statistics_are_batch_norms(device):
    layer, plain = normvit.MultiViewNorm2d(70).to(device), torch.nn.BatchNorm2d(70, affine=False).to(device)
    x = torch.randn(3, 70, 4, 5, device=device) * 3 + 1
    layer(x), plain(x)
    torch.testing.assert_close(layer.bn.state_dict(), plain.state_dict())


@pytest.mark.parametrize("shape", [(1,), (2, 33, 17, 19)])
def test_star_relu(device, shape):
    layer = normvit.StarReLU(0.9, -0.4).to(device)
    assert_matches(layer, torch.randn(shape, device=device), lambda exact, x: exact.scale * x.relu() ** 2 + exact.bias)
    assert layer(torch.full(shape, torch.nan, device=device)).isnan().all()


@pytest.mark.parametrize(
    ("queries", "keys", "d", "e"), [(1, 2, 3, 3), (1, 300, 16, 16), (290, 70, 24, 9), (9, 9, 80, 80)]
)
def test_binorm(device, queries, keys, d, e):
    inputs = [torch.randn(2, 2, *shape, device=device) for shape in [(queries, d), (keys, d), (keys, e)]]
    exact = [x.double().requires_grad_() for x in inputs]
    actual, expected = normvit.binorm_attention(*(x.requires_grad_() for x in inputs)), equations.binorm(*exact)
    grad = torch.randn_like(actual)
    assert_near(actual, expected)
    grads = torch.autograd.grad(actual, inputs, grad), torch.autograd.grad(expected, exact, grad.double())
    for found, wanted in zip(*grads, strict=True):
        assert_near(found, wanted)


def test_binorm_in_float16_with_large_sums_and_a_query_of_zero(device):
    k = torch.full((1, 1, 4096, 16), 8.0, dtype=torch.float16, device=device, requires_grad=True)
    q = torch.tensor([0.0, 1.0]).to(k)[:, None].repeat(1, 1, 1, 16).requires_grad_()
    y = normvit.binorm_attention(q, k, k)
    assert y[0, 0, :, 0].tolist() == [0, 1]
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(y.sum(), (q, k)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 4e-2), (torch.float16, 4e-3)])
@pytest.mark.parametrize("make", [normvit.MultiViewNorm, lambda _: normvit.StarReLU(), normvit.BiNormAttention])
def test_half_precision(device, make, dtype, tolerance):
    assert_matches(make(40).to(device, dtype), torch.randn(1, 9, 10, 40).to(device, dtype) + 0.3, tolerance=tolerance)


@pytest.mark.parametrize(("name", "arguments"), [("mvformer_nano", TINY_MVFORMER), ("vibid_nano", TINY_VIBID)])
def test_a_model_compiles_whole_and_runs_under_autocast(device, name, arguments):
    model, x = timm.create_model(name, num_classes=3, **arguments).to(device), torch.randn(3, 3, 24, 24, device=device)
    exact = copy.deepcopy(model).double()
    with normvit.backend("reference"):
        (wanted := exact(x.double())).square().sum().backward()
    torch.compile(model, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")(
        x
    ).square().sum().backward()
    assert_near(*(torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (model, exact)), 1e-3)
    with torch.autocast(device, torch.bfloat16):
        found = model(x)
    found.sum().backward()
    assert_near(found, wanted, 0.1)


@interpreted
def test_two_synchronised_ranks_match_one_process(tmp_path):
    settings = TINY | {"optimizer": "sgd", "batch_stats": "sync", "batch_size": 4, "img_size": 20}
    data = split_folders(tmp_path / "data", train=1, val=1)
    picture(data / "train/red/more.png", seed=5)
    triton = dict.fromkeys((0, 1), "from normvit.ops import dispatch; dispatch._Choice.name = 'triton'")
    first, second = ranks(2, "train", data, "--out", tmp_path / "two", *flags(**settings), preludes=triton)
    normvit.train(data, tmp_path / "one", **settings)
    assert "Triton kernels" in first.succeeds().err and second.succeeds()
    torch.testing.assert_close(*(last_state(tmp_path / n)["weights"] for n in ("one", "two")), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("dtype", dispatch.KERNEL_DTYPES)
def test_the_self_check_passes_even_while_compiling(device, dtype, monkeypatch):
    monkeypatch.setattr(dispatch, "_check_results", {})

    @torch.compile(fullgraph=True, backend="eager")
    def gated(x):
        return x + dispatch.triton_works(x.device, x.dtype) * dispatch.triton_works(x.device, x.dtype, (16, 32))

    with torch.inference_mode():
        assert gated(torch.zeros(1, dtype=dtype, device=device)) == 1


@pytest.mark.parametrize(("broken", "message"), [(lambda x, _, y: y.copy_(x), "StarReLU is off"), (None, "do not run")])
def test_the_self_check_warns_once_of_a_broken_kernel(device, monkeypatch, broken, message):
    monkeypatch.setattr(dispatch, "_check_results", {})
    monkeypatch.setattr(launch.kernels("triton"), "star_relu_forward", broken)
    with pytest.warns(UserWarning, match=message) as heard:
        assert not any(dispatch.triton_works(torch.device(device), torch.float32) for _ in range(2))
    assert sum("normvit" in str(warning.message) for warning in heard) == 1


def test_heads_too_wide_for_the_card_take_the_reference(device, monkeypatch):
    from triton.runtime.errors import OutOfResources

    gpu, widths = launch.kernels("triton").binorm, set()

    def on_a_t4(kernel, *arguments, real=gpu.launch, **constants):
        if constants["BLOCK_D"] == constants["BLOCK_E"] == 128:
            raise OutOfResources(72 << 10, 64 << 10, "shared memory")
        widths.add(constants["BLOCK_D"])
        real(kernel, *arguments, **constants)

    monkeypatch.setattr(gpu, "launch", on_a_t4)
    monkeypatch.setattr(dispatch, "_check_results", {})
    monkeypatch.setattr(binorm, "requested", lambda: "auto")
    narrow, wide = (torch.randn(3, 1, 2, 9, width, device=device) for width in (24, 80))
    with pytest.warns(UserWarning, match="heads up to 128 wide.*shared memory"):
        for qkv in (narrow, wide):
            assert_near(normvit.binorm_attention(*qkv), equations.binorm(*qkv.double()))
    assert widths == {32}


@pytest.mark.gpu
def test_a_cuda_graph_replays_a_training_step():
    layers = torch.nn.Sequential(normvit.MultiViewNorm(32), normvit.StarReLU(), normvit.BiNormAttention(32, 2)).cuda()
    x, fresh = (torch.randn(4, 9, 9, 32, device="cuda", requires_grad=True) for _ in range(2))
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(layers), (x,))
    assert dispatch.select(x) == "triton"
    torch.testing.assert_close(*(torch.autograd.grad(run(fresh).square().sum(), fresh) for run in (graphed, layers)))


@pytest.mark.gpu
def test_offsets_past_2_to_the_31():
    if torch.cuda.mem_get_info()[0] < 30 << 30:
        pytest.skip("needs 30 GB of GPU memory")
    x = torch.randn(2**11 + 1, 2**14, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    for layer in (normvit.MultiViewNorm(64).eval().cuda(), normvit.StarReLU().cuda()):
        last = x[-1:].detach().requires_grad_()
        found, wanted = (torch.autograd.grad(y := layer(each), each, y)[0][-1].clone() for each in (x, last))
        assert_near(found, wanted, 2e-2)
