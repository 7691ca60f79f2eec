"""The papers' ablations as model arguments, with the ImageNet top-1 that each paper reports."""

from typing import Any, NamedTuple


class Variant(NamedTuple):
    name: str
    model_args: dict[str, Any]
    paper_top1: float | None


class Study(NamedTuple):
    title: str
    family: str
    paper_model: str
    variants: tuple[Variant, ...]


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
    "mvformer-table5": Study("MVFormer, Table 5: MVN and MVTM", "mvformer", "mvformer_xt", _MODULES),
    "mvformer-table6": Study("MVFormer, Table 6: the views of MVN", "mvformer", "mvformer_xt", _NORMS),
    "mvformer-table8": Study("MVFormer, Table 8: the parts of MVTM", "mvformer", "mvformer_xt", _MIXER),
    "vibid-attention": Study("ViBid: attention, with and without local convolutions", "vibid", "vibid_s", _ATTENTION),
}
