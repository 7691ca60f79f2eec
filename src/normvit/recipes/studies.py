"""The papers' ablation studies: their variants, their claims, and the ImageNet top-1 that each paper reports."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class Variant(NamedTuple):
    """One model of a study. `settings` are those of `train` that set it apart, besides its model arguments."""

    name: str
    model_args: dict[str, Any]
    paper_top1: float | None
    settings: Mapping[str, Any] = MappingProxyType({})


class Study(NamedTuple):
    """A set of variants that are trained with one recipe."""

    title: str
    # Any size of this family may be trained. None where each variant names its own model.
    family: str | None
    paper_model: str
    variants: tuple[Variant, ...]
    # The variant that each variant's difference is taken from.
    baselines: dict[str, str]
    # Pairs of variants, of which the paper finds the first better.
    claims: list[tuple[str, str]]


def _against(baseline: str, variants: tuple[Variant, ...]) -> dict[str, str]:
    return {variant.name: baseline for variant in variants if variant.name != baseline}


def _beats_all(best: str, variants: tuple[Variant, ...]) -> list[tuple[str, str]]:
    return [(best, name) for name in _against(best, variants)]


_LAYER_NORM = {"norm_views": ["ln"]}
_ONE_FILTER = {"splits": [0, 1, 0], "intermediate_kernel": 5}
_ONE_SPLIT = {"splits": [0.25, 0.5, 0.25]}
_ONE_GLOBAL = {"global_kernels": 13, "global_strips": True}

_MODULES = (
    Variant("baseline", _LAYER_NORM | _ONE_FILTER, 80.63),
    Variant("mvtm", _LAYER_NORM, 80.80),
    Variant("mvn", _ONE_FILTER, 81.16),
    Variant("mvtm+mvn", {}, 81.30),
)
_VIEWS = {"ln": 80.75, "bn": 80.67, "in": 78.83, "ln+bn": 80.86, "ln+in": 81.17, "bn+in": 81.01, "ln+bn+in": 81.30}
_NORMS = tuple(Variant(views, {"norm_views": views.split("+")}, top1) for views, top1 in _VIEWS.items())
# The paper replaces each LayerNorm inside a block, and every BatchNorm of ResNet. Top-1 is without and with MVN.
_FAMILIES = {
    "swin": ("swin_tiny_patch4_window7_224", "mvn-blocks", 81.2, 81.4),
    "convformer": ("convformer_s18", "mvn-blocks", 83.0, 83.2),
    "convnext": ("convnext_tiny", "mvn-blocks", 82.1, 82.3),
    "poolformer": ("poolformer_s36", "mvn-blocks", 81.4, 81.6),
    "resnet": ("resnet50", "mvn", 76.1, 76.3),
}
_RETROFITS = tuple(
    Variant(name, {}, top1, {"model": model, "norm": norm, "norm_init": "paper"})
    for family, (model, mvn, before, after) in _FAMILIES.items()
    for name, norm, top1 in ((family, None, before), (f"{family}+mvn", mvn, after))
)
_MIXER = (
    Variant("full", {}, 81.30),
    Variant("one-split", _ONE_SPLIT, 81.20),
    Variant("one-global-size", _ONE_GLOBAL, 81.22),
    Variant("one-split-and-size", _ONE_SPLIT | _ONE_GLOBAL, 81.15),
    Variant("no-local", {"splits": [[0, 1, 0], [0, 0.75, 0.25], [0, 0.75, 0.25], [0, 0.5, 0.5]]}, 80.99),
    Variant("no-intermediate", {"splits": [[1, 0, 0], [0.5, 0, 0.5], [0.5, 0, 0.5], [0, 0, 1]]}, 81.13),
    Variant("no-global", {"splits": [[0.5, 0.5, 0], [0.25, 0.75, 0], [0.25, 0.75, 0], [0, 1, 0]]}, 81.22),
)
_ATTENTION = (
    Variant("softmax", {"attention": "softmax", "local_convs": False}, None),
    Variant("no-norm", {"attention": "none", "local_convs": False}, 79.1),
    Variant("binorm", {"local_convs": False}, 80.3),
    Variant("softmax+convs", {"attention": "softmax"}, None),
    Variant("no-norm+convs", {"attention": "none"}, None),
    Variant("binorm+convs", {}, 82.0),
)

STUDIES = {
    "mvformer-table5": Study(
        "MVFormer, Table 5: MVN and MVTM",
        "mvformer",
        "mvformer_xt",
        _MODULES,
        _against("baseline", _MODULES),
        [("mvn", "baseline"), ("mvtm", "baseline"), ("mvn", "mvtm"), *_beats_all("mvtm+mvn", _MODULES)],
    ),
    "mvformer-table6": Study(
        "MVFormer, Table 6: the views of MVN",
        "mvformer",
        "mvformer_xt",
        _NORMS,
        _against("ln", _NORMS),
        _beats_all("ln+bn+in", _NORMS),
    ),
    "mvformer-table7": Study(
        "MVFormer, Table 7: MVN in other models",
        None,
        "the same models",
        _RETROFITS,
        {f"{family}+mvn": family for family in _FAMILIES},
        [(f"{family}+mvn", family) for family in _FAMILIES],
    ),
    "mvformer-table8": Study(
        "MVFormer, Table 8: the parts of MVTM",
        "mvformer",
        "mvformer_xt",
        _MIXER,
        _against("full", _MIXER),
        _beats_all("full", _MIXER),
    ),
    "vibid-attention": Study(
        "ViBid: attention, with and without local convolutions",
        "vibid",
        "vibid_s",
        _ATTENTION,
        _against("binorm+convs", _ATTENTION),
        [("binorm", "no-norm"), ("binorm+convs", "no-norm+convs"), ("binorm+convs", "binorm")],
    ),
}
