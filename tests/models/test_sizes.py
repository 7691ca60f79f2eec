import pytest
import timm
import torch
from equations import randomized
from torch.utils.flop_counter import FlopCounterMode

from normvit.recipes.studies import STUDIES


def size(name, side=224, **arguments):
    model = timm.create_model(name, device="meta", **arguments).eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.empty(1, 3, side, side, device="meta"))
    return sum(p.numel() for p in model.parameters()) / 1e6, counter.get_total_flops() / 2e9


@pytest.mark.parametrize(
    ("name", "parameters", "macs", "macs_at_384"),
    [
        ("xt", 16.976, 2.184, None),
        ("t", 26.709, 3.894, 11.44),
        ("s", 39.868, 7.559, 22.21),
        ("b", 56.872, 12.732, 37.41),
    ],
)
def test_mvformer(name, parameters, macs, macs_at_384):
    assert size(f"mvformer_{name}") == pytest.approx((parameters, macs), abs=6e-4)
    if macs_at_384:
        assert size(f"mvformer_{name}", 384)[1] == pytest.approx(macs_at_384, abs=6e-3)


@pytest.mark.parametrize(
    ("name", "parameters", "macs"),
    [("u", 5.7, 1.01), ("t", 10.2, 1.89), ("s", 20.8, 3.71), ("m", 37.5, 6.97), ("b", 64.0, 11.93)],
)
def test_vibid(name, parameters, macs):
    counted = size(f"vibid_{name}")
    assert (round(counted[0], 1), round(counted[1], 2)) == (parameters, macs)


@pytest.mark.parametrize("name", ["mvformer_nano", "vibid_nano"])
def test_nano(name):
    assert size(name)[0] <= 3


PAPER_SIZES = {
    "mvformer-table5": [(16.88, 2.17), (16.94, 2.19), (16.90, 2.18), (16.96, 2.19)],
    "mvformer-table6": [(16.95, 2.19)] * 3 + [(16.96, 2.19)] * 4,
    "mvformer-table8": list(
        zip([16.96, 16.94, 16.93, 16.92, 16.97, 16.91, 16.96], [2.19, 2.20, 2.19, 2.19, 2.21, 2.16, 2.19], strict=True)
    ),
}


@pytest.mark.parametrize("study", PAPER_SIZES)
def test_ablations(study):
    for variant, (parameters, macs) in zip(STUDIES[study].variants, PAPER_SIZES[study], strict=True):
        counted = size("mvformer_xt", **variant.model_args)
        assert counted[0] == pytest.approx(parameters, abs=0.05), variant.name
        assert counted[1] == pytest.approx(macs, abs=0.02), variant.name


def test_flop_counting_sees_through_the_kernels():
    model = timm.create_model("mvformer_nano").eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.randn(1, 3, 64, 64))
    assert counter.get_total_flops() / 2e9 == size("mvformer_nano", 64)[1]


def test_with_layer_norm_and_7x7_only_it_is_convformer(backend):
    convformer = randomized(timm.create_model("convformer_s18"), 0.05).eval()
    ours = timm.create_model("mvformer_t", norm_views=["ln"], splits=[0, 1, 0]).eval()
    ours.load_state_dict(convformer.state_dict())
    x = torch.randn(2, 3, 96, 128)
    with torch.no_grad():
        torch.testing.assert_close(ours(x), convformer(x), atol=2e-5, rtol=1e-4)
