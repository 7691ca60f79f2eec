import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
from equations import assert_near, randomized

import normvit
from normvit.inference.native import Fused, library
from normvit.ops import cpu
from normvit.recipes.studies import STUDIES

ODD = [
    ("mvformer_nano", {"dims": [10, 18, 36, 150], "depths": [1, 1, 2, 1], "stem_stride": 2}),
    ("vibid_nano", {"depth": 2, "dim": 150, "attn_dim": 63, "num_heads": 3, "stem_stride": 4}),
]
VARIANTS = [(f"{s.family}_nano", v.model_args) for s in STUDIES.values() if s.family for v in s.variants[:3]]


def count_fused(model):
    return sum(isinstance(module, Fused) for module in model.modules())


def assert_same_outputs(model, shapes):
    fast, exact = normvit.optimize(model), copy.deepcopy(model).double().eval()
    assert count_fused(fast) and model.training and not count_fused(model)
    for shape in shapes:
        x = torch.randn(shape)
        with normvit.backend("reference"), torch.no_grad():
            wanted = exact(x.double())
        assert_near(fast(x), wanted, 1e-4)
    return fast


@pytest.mark.parametrize(("name", "arguments"), VARIANTS)
def test_same_outputs(name, arguments):
    assert_same_outputs(randomized(timm.create_model(name, num_classes=9, **arguments), 0.05), [(2, 3, 45, 70)])


@pytest.mark.parametrize(("name", "arguments"), ODD)
def test_odd_widths_are_wholly_fused(kernels, name, arguments):
    model = randomized(timm.create_model(name, num_classes=9, **arguments), 0.05)
    fast = assert_same_outputs(model, [(1, 3, 32, 32), (3, 3, 45, 70), (1, 3, 3, 61), (1, 3, 32, 32)])
    assert not any(isinstance(module, torch.nn.Conv2d) for module in fast.modules())


@pytest.mark.parametrize("scale", [-0.7, 0.0])
def test_any_sign_of_star_relu(scale):
    model = randomized(timm.create_model(*ODD[0][:1], **ODD[0][1]), 0.05)
    for module in model.modules():
        if isinstance(module, normvit.StarReLU):
            module.scale.data.fill_(scale)
    assert_same_outputs(model, [(1, 3, 24, 24)])


@pytest.mark.parametrize("name", ["mvformer_nano", "vibid_nano"])
def test_feature_extractors_are_fused(name):
    model, x = timm.create_model(name, features_only=True).eval(), torch.randn(1, 3, 64, 48)
    fast = normvit.optimize(model)
    assert count_fused(fast) >= 5
    for found, wanted in zip(fast(x), model(x), strict=True):
        assert_near(found, wanted, 1e-4)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(("name", "arguments"), ODD)
def test_the_same_bits_at_any_thread_count_and_batch_size(name, arguments, precision):
    if precision == "int8" and not library().has_int8:
        pytest.skip("this CPU has no int8 kernels")
    fast, x = normvit.optimize(timm.create_model(name, **arguments), precision), torch.randn(19, 3, 40, 36)
    wanted, threads = fast.forward_features(x), torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert torch.equal(fast.forward_features(x[-1:]), wanted[-1:])
            assert torch.equal(fast.forward_features(x[:4]), wanted[:4])
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("name", ["mvformer_nano", "vibid_nano"])
def test_results_outlive_the_next_call_on_any_thread(kernels, name):
    model = timm.create_model(name).eval()
    fast = pickle.loads(pickle.dumps(normvit.optimize(normvit.optimize(model))))
    images = [torch.randn(1, 3, 32 + 8 * i, 48) for i in range(4)]
    with torch.inference_mode():
        fast(images[-1])
    with ThreadPoolExecutor(3) as pool:
        features = list(pool.map(lambda x: fast.forward_intermediates(x, intermediates_only=True), images))
    for x, maps in zip(images, features, strict=True):
        for found, wanted in zip(maps, model.forward_intermediates(x, intermediates_only=True), strict=True):
            assert_near(found, wanted, 1e-4)
    assert fast(images[0][:0]).shape == (0, 1000)


@pytest.mark.parametrize(("name", "arguments"), ODD)
def test_a_copy_takes_the_state_of_another_and_shares_nothing_with_its_source(name, arguments):
    models = [randomized(timm.create_model(name, **arguments), 0.05) for _ in range(2)]
    (first, second), x = map(normvit.optimize, models), torch.randn(1, 3, 32, 32)
    wanted = second(x)
    randomized(models[1])
    first(x)
    first.load_state_dict(second.state_dict())
    assert torch.equal(first(x), wanted) and torch.equal(second.share_memory()(x), wanted)


def test_a_hook_on_a_fused_block_is_called():
    fast, x, seen = normvit.optimize(timm.create_model("vibid_nano", depth=3)), torch.randn(1, 3, 32, 32), []
    together = fast(x)
    fast.stages[1].register_forward_hook(lambda *arguments: seen.append(arguments))
    assert torch.equal(fast(x), together) and len(seen) == 1


def test_inputs_are_checked():
    fast, x = normvit.optimize(timm.create_model("mvformer_nano")), torch.randn(1, 3, 32, 32)
    assert torch.equal(fast(torch._neg_view(x.contiguous(memory_format=torch.channels_last))), fast(-x))
    assert torch.equal(fast(torch._efficientzerotensor(x.shape)), fast(0 * x))
    for bad, words in ((x[:, :2], "2 channels, not 3"), (x[..., :2], "smaller than the filter")):
        with pytest.raises(ValueError, match=words):
            fast(bad)
    with pytest.raises(normvit.NormvitError, match="optimized on the CPU"):
        fast(x.to("meta"))


def test_other_models_and_backends_get_a_plain_copy():
    model, x = timm.create_model("resnet10t"), torch.randn(2, 3, 32, 32)
    assert_near(normvit.optimize(model)(x), model.eval()(x), 1e-4)
    assert not count_fused(normvit.optimize(timm.create_model("vibid_nano").double()))
    with normvit.backend("reference"):
        assert not count_fused(normvit.optimize(timm.create_model("vibid_nano")))


def test_auto_leaves_vibid_unfused_in_the_portable_build(monkeypatch):
    monkeypatch.setattr(cpu, "kernels", cpu.load("portable"))
    mvformer, vibid = (timm.create_model(name, **arguments) for name, arguments in ODD)
    assert count_fused(normvit.optimize(mvformer)) and not count_fused(normvit.optimize(vibid))
    with normvit.backend("cpu"):
        assert count_fused(normvit.optimize(vibid))
