"""Replaces a model's norms with MVN, or its attention with BiNorm."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from normvit.adapt import norms
from normvit.adapt.attention import RetrofittedAttention, is_softmax_attention
from normvit.adapt.survey import Plan, example_for, survey
from normvit.layers import MultiViewNorm
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError

Model = TypeVar("Model", bound=nn.Module)
# timm's error for an unknown architecture quotes its name, so the suffix tells the user what to do.
BINORM_SUFFIX = "_binorm__open_with_normvit_load_retrofitted"


class RetrofitError(NormvitError, ValueError):
    """Raised when `retrofit` cannot change a model. The model is left as it was."""


@dataclass
class Report:
    """The modules that `retrofit` replaced and skipped, by name."""

    replaced: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    plan: Plan = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"replaced {name}: {what}" for name, what in self.replaced.items()]
        return "\n".join(lines + [f"skipped {name}: {why}" for name, why in self.skipped.items()])


def retrofit(
    model: Model,
    norm: str | None = None,
    attention: str | None = None,
    *,
    init: str = "identity",
    example: Tensor | None = None,
    calibration: Iterable[Any] | None = None,
) -> Model:
    """Replace a model's norms with MVN, or its attention with BiNorm, in place. `retrofit_report` lists the changes.

    Args:
        model: Any model that is built from the usual norm layers. `load_retrofitted` opens it once it is saved.
        norm: "mvn" replaces its norms. That is the default, unless `attention` is given.
        attention: "binorm" replaces a timm ViT's attention, which keeps the projections and changes the outputs.
        init: "identity" keeps the outputs, and "paper" starts all three alphas at 1.
        example: An input to run the model on, if it takes an unusual one.
        calibration: A few batches for `calibrate`.
    """
    if norm not in (None, "mvn") or attention not in (None, "binorm") or init not in ("identity", "paper"):
        raise RetrofitError('retrofit takes norm="mvn", attention="binorm", and init="identity" or "paper".')
    report = Report()
    attentions = [name for name, module in model.named_modules() if name and is_softmax_attention(module)]
    if attention and not attentions:
        raise RetrofitError(f"Nothing to replace: {type(model).__name__} has no attention of timm's ViT and DeiT kind.")
    if norm or not attention:
        _replace_norms(model, example, report)
        if init == "paper":
            set_alphas_to_one(model, report.plan)
    if attention:
        swap_attention(model)
        _rename_for_timm(model)
        report.replaced |= dict.fromkeys(attentions, "softmax attention with BiNorm")
    if calibration is not None:
        norms.calibrate(model, calibration)
    vars(model)["retrofit_report"] = report
    return model


def _rename_for_timm(model: Any) -> None:
    """Change the architecture's name, or timm would silently load the saved weights into a softmax model."""
    if "architecture" in (cfg := getattr(model, "pretrained_cfg", None) or {}):
        name = cfg["architecture"].removesuffix(BINORM_SUFFIX) + BINORM_SUFFIX
        model.pretrained_cfg = model.default_cfg = cfg | {"architecture": name}


def set_alphas_to_one(model: nn.Module, names: Iterable[str]) -> None:
    """Set all three alphas of the named MVNs to 1, as the paper initializes them."""
    for name in names:
        mvn: Any = model.get_submodule(name)
        for alpha in (mvn.alpha_bn, mvn.alpha_ln, mvn.alpha_in):
            nn.init.ones_(alpha)
        norms.limit_if_views_are_mixed(mvn)


def swap_attention(model: nn.Module) -> None:
    """Replace each timm `Attention` in the model with BiNorm attention on the same weights."""
    substitute(
        model, {module: RetrofittedAttention(module) for module in model.modules() if is_softmax_attention(module)}
    )


def swap_norms(model: nn.Module, plan: Plan) -> dict[nn.Module, nn.Module]:
    """Replace the norms named in `plan` with MVN, and return each old norm's replacement."""
    like = next(model.parameters(), torch.zeros(()))
    swaps: dict[nn.Module, nn.Module] = {}
    for name, (layout, channels) in plan.items():
        original = model.get_submodule(name)
        if not isinstance(original, MultiViewNorm):
            swaps[original] = norms.to_mvn(original, channels, layout, like)
    substitute(model, swaps)
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer) and isinstance(module.norm1, MultiViewNorm):
            # Its fused inference path would read the norms' weights and never call them.
            module.activation_relu_or_gelu = 0
    return swaps


def substitute(model: nn.Module, swaps: dict[nn.Module, nn.Module]) -> None:
    """Replace each key of `swaps` with its value, wherever it is in the model."""
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in swaps:
                setattr(parent, name, swaps[child])


def _replace_norms(model: nn.Module, example: Tensor | None, report: Report) -> None:
    """Replace every norm that MVN can replace, and undo it all if the model's outputs change."""
    example = (example_for(model) if example is None else example).to(next(model.parameters(), torch.zeros(())))
    modes = {module: module.training for module in model.modules()}
    try:
        report.plan, report.skipped = survey(model.eval(), example)
        if not report.plan:
            reasons = some_of([f"{name}: {why}" for name, why in report.skipped.items()], 3)
            raise RetrofitError(
                f"Nothing to replace in {type(model).__name__}: {reasons or 'it has no standard norm layer'}."
            )
        for name, (layout, _) in report.plan.items():
            report.replaced[name] = f"{type(model.get_submodule(name)).__name__} with MVN, {layout}"
        before = _outputs(model, example)
        swaps = swap_norms(model, report.plan)
        if fault := _difference(model, example, before):
            substitute(model, {new: old for old, new in swaps.items()})
            raise RetrofitError(
                f"{type(model).__name__} does not keep its outputs with MVN, so it is unchanged: {fault}."
            )
        modes |= {part: modes[old] for old, new in swaps.items() for part in new.modules() if part not in modes}
    finally:
        for module, training in modes.items():
            module.training = training


def _outputs(model: nn.Module, example: Tensor) -> list[Tensor]:
    with torch.no_grad():
        return [
            leaf for leaf in tree_leaves(model(example)) if torch.is_tensor(leaf) and leaf.dim() > 1 and leaf.numel()
        ]


def _difference(model: nn.Module, example: Tensor, before: list[Tensor]) -> str | None:
    """Rerun the model after its norms are swapped, and return why it fails or differs from `before`, or None.

    A parent module may read a norm's parameters without calling it, which only a rerun shows.
    """
    try:
        after = _outputs(model, example)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        return str(error)
    tolerance = 1e-2 if example.dtype in (torch.float32, torch.float64) else 0.2
    if hasattr(model, "anchor_generator") or hasattr(model, "rpn"):
        return None  # A detector's boxes come in an order that rounding can change.
    for old, new in zip(before, after, strict=True):
        if old.shape != new.shape or (old - new).abs().max() > tolerance * old.abs().max():
            return "an output changed"
    return None
