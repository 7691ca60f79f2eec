import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
import torch.nn.functional as F
from equations import assert_near, randomized

import normvit
from normvit.inference.packed import PackedConv
from normvit.recipes.studies import STUDIES

VARIANTS = [
    ("mvformer_nano", {"dims": [10, 18, 36, 70], "stem_stride": 2}),
    ("vibid_nano", {"dim": 72, "stem_stride": 4}),
]
VARIANTS += [(f"{s.family}_nano", v.model_args) for s in STUDIES.values() for v in s.variants[:3]]


def is_packed(model):
    return any(isinstance(module, PackedConv) for module in model.modules())


@pytest.mark.parametrize(("size", "stride", "outputs"), [(1, 1, 5), (1, 1, 150), (3, 2, 64), (7, 4, 33), (1, 2, 16)])
def test_packed_conv(kernels, size, stride, outputs):
    conv, x = (
        torch.nn.Conv2d(11, outputs, size, stride, size // 2).requires_grad_(False),
        4 * torch.randn(2, 11, 23, 17),
    )
    found = PackedConv.of(conv, activation="gelu")(x.permute(0, 2, 3, 1).contiguous())
    assert_near(found, F.gelu(conv.double()(x.double())).permute(0, 2, 3, 1), 2e-6)


@pytest.mark.parametrize(("name", "arguments"), VARIANTS)
def test_same_outputs(name, arguments):
    model = randomized(timm.create_model(name, num_classes=9, **arguments), 0.05)
    fast, exact = normvit.optimize(model), copy.deepcopy(model).double().eval()
    assert is_packed(fast) and model.training and not is_packed(model)
    for shape in [(1, 3, 32, 32), (3, 3, 45, 70), (1, 3, 32, 32)]:
        x = torch.randn(shape)
        assert_near(fast(x), exact(x.double()), 1e-4)


@pytest.mark.parametrize("name", ["mvformer_nano", "vibid_nano"])
def test_results_outlive_the_next_call_on_any_thread(kernels, name):
    model = timm.create_model(name).eval()
    fast = pickle.loads(pickle.dumps(normvit.optimize(normvit.optimize(model))))
    images = [torch.randn(1, 3, 32 + 8 * i, 48) for i in range(6)]
    with torch.inference_mode():
        fast(images[-1])
    with ThreadPoolExecutor(3) as pool:
        features = list(pool.map(lambda x: fast.forward_intermediates(x, intermediates_only=True), images))
    for x, maps in zip(images, features, strict=True):
        for found, wanted in zip(maps, model.forward_intermediates(x, intermediates_only=True), strict=True):
            assert_near(found, wanted, 1e-4)
    assert fast(images[0][:0]).shape == (0, 1000)


def test_other_models_and_changed_ones_keep_their_outputs():
    hooked, x = timm.create_model("mvformer_nano"), torch.randn(2, 3, 32, 32)
    hooked.stages[0].blocks[0].mlp.register_forward_hook(lambda module, inputs, output: output + inputs[0])
    for model in (hooked, timm.create_model("resnet10t")):
        assert_near(normvit.optimize(model)(x), model.eval()(x), 1e-4)
    with normvit.backend("reference"):
        assert not is_packed(normvit.optimize(timm.create_model("vibid_nano")))
