"""Finds the norms of a model that MVN can replace, and each one's layout, by running the model."""

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from normvit.adapt.norms import LAYOUTS, to_mvn, view_of
from normvit.layers import MultiViewNorm
from normvit_runtime.errors import NormvitError

# For each norm's module name, its layout and its number of channels.
Plan = dict[str, tuple[str, int]]


def example_for(model: Any) -> Tensor:
    """Return one random image of the size that the model expects."""
    configured = (getattr(model, "pretrained_cfg", None) or {}).get("input_size", (3, 224, 224))
    size = getattr(getattr(model, "patch_embed", None), "img_size", None) or getattr(model, "image_size", None)
    size = (size, size) if isinstance(size, int) else size or configured[1:]
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    channels = getattr(model, "in_chans", None) or (first.in_channels if first else configured[0])
    return torch.randn(1, channels, *size, generator=torch.Generator().manual_seed(0))


def survey(model: nn.Module, example: Tensor) -> tuple[Plan, dict[str, str]]:
    """Return the norms that can become MVN, and why each of the others cannot. The model must be in eval mode."""
    inner = {child for module in model.modules() if isinstance(module, MultiViewNorm) for child in module.modules()}
    named = [(name, module) for name, module in model.named_modules() if name and module not in inner]
    norms = {name: module for name, module in named if view_of(module)}
    skipped = {
        name: f"{type(module).__name__} is not a batch, layer, group, RMS or instance norm"
        for name, module in named
        if name not in norms and type(module).__name__.removesuffix("2d").removesuffix("Act").endswith("Norm")
    }
    # Two batch sizes show which axis is the batch, whatever the other sizes happen to be.
    one, two = (_input_shapes(model, norms, torch.cat([example[:1]] * count)) for count in (1, 2))
    plan = {}
    for name, norm in norms.items():
        if not one[name]:
            skipped[name] = "it is not called in eval mode"
        elif any(a[0] != 1 or b[0] != 2 for a, b in zip(one[name], two[name], strict=True)):
            skipped[name] = "its first axis is not the batch"
        elif not (layout := next((key for key in LAYOUTS if _agrees(norm, key, two[name])), None)):
            skipped[name] = "no MVN gives its output"
        elif all(shape.numel() == shape[LAYOUTS[layout]] for shape in one[name]):
            skipped[name] = "it follows pooling, so it sees one position"
        else:
            plan[name] = (layout, one[name][0][LAYOUTS[layout]])
    return plan, skipped


def _input_shapes(model: nn.Module, norms: dict[str, nn.Module], images: Tensor) -> dict[str, list[torch.Size]]:
    """Run the model on the images, and return the shapes of each norm's inputs."""
    shapes: dict[str, list[torch.Size]] = defaultdict(list)
    hooks = [
        norm.register_forward_pre_hook(lambda _, inputs, name=name: shapes[name].extend(x.shape for x in inputs[:1]))
        for name, norm in norms.items()
    ]
    try:
        with torch.no_grad():
            model(images)
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise NormvitError(
            f"The model does not run on a tensor of shape {tuple(images.shape)}: {error}. "
            "Give retrofit an input that it accepts, as example=."
        ) from error
    finally:
        for hook in hooks:
            hook.remove()
    return shapes


def _agrees(norm: nn.Module, layout: str, shapes: list[torch.Size]) -> bool:
    """Return whether an MVN in this layout matches the norm on noise. A subclass may compute anything."""
    generator = torch.Generator().manual_seed(0)
    probe = copy.deepcopy(norm).to("cpu", torch.float32)
    with torch.no_grad():
        # A weight of zero, as at the end of a fresh residual branch, would agree with anything.
        for parameter in probe.parameters(recurse=False):
            parameter.copy_(torch.rand(parameter.shape, generator=generator) + 0.5)
        for shape in set(shapes):
            x = 2 * torch.randn(shape, generator=generator) + 1
            try:
                found, wanted = to_mvn(probe, shape[LAYOUTS[layout]], layout, x)(x), probe(x)
            except (RuntimeError, ValueError, IndexError):
                return False
            if found.shape != wanted.shape or not torch.allclose(found, wanted, atol=1e-4 * float(wanted.abs().max())):
                return False
    return True
