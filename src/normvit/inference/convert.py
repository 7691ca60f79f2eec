"""Makes the inference-only copy of a model."""

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from normvit.errors import BackendError
from normvit.inference.calibration import sample_inputs
from normvit.inference.native import Fused, FusedChain, library
from normvit.inference.packing import Packer
from normvit.inference.parts import MVFORMER_PARTS, VIBID_PARTS, fuse, quantize_head
from normvit.inference.vit import chain_blocks, fusable_vit_parts
from normvit.models import MVFormer, ViBid, mvformer_blocks, vibid_blocks, vit
from normvit.ops import cpu
from normvit.ops.dispatch import select, uses_vibid_kernels
from normvit.ops.matching import describe_for_inference, is_fusable
from normvit_runtime.console import some_of, warn
from normvit_runtime.errors import NormvitError

Model = TypeVar("Model", bound=nn.Module)
# A parent module, the name of one of its children, and that child.
_Place = tuple[nn.Module, str, nn.Module]

PRECISIONS = ("fp32", "int8")

# A subclass of one of these, or a new `forward` on one, may reach into its parts, so they must stay as they are.
_CONTAINERS = (MVFormer, ViBid, mvformer_blocks.Stage, vibid_blocks.Head, *vit.MODELS)
_BLOCKS = (mvformer_blocks.Block, vibid_blocks.Block, vibid_blocks.ClassBlock, vit.Block)
_USE_ONNX = "`normvit export RUN --int8` quantizes any model for ONNX Runtime."


def optimize(model: Model, precision: str = "fp32", calibration: Iterable[Any] | None = None) -> Model:
    """Return a fast, inference-only copy of a model. The model itself is not changed.

    On the CPU kernels, the float32 parts of each MVFormer, ViBid or timm VisionTransformer (ViT, DeiT, DINOv2) in it
    are fused into native calls. A part with a replaced layer, a hook or a parametrization stays as it is. All else is
    put in eval mode and channels-last memory.

    Args:
        model: Any module: a classifier, a feature extractor, or a detector or segmenter around one.
        precision: "fp32" gives the model's own outputs. "int8" runs the fused parts' matrix products in 8 bits, and
            raises a NormvitError where it cannot: off the CPU kernels, or with no layer to quantize. It warns of blocks
            that stay in float32.
        calibration: For int8, a few batches of typical images, prepared as the model takes them, or a data loader of
            (images, labels). They show which channels hold outliers, and a few dozen images are enough, so only
            the first 32 batches are read. Without them, int8 is a little less exact, and ViBid's stem stays in float32.
    """
    if precision not in PRECISIONS:
        raise NormvitError(f"The precision for inference is {' or '.join(PRECISIONS)}, and not {precision!r}.")
    if calibration is not None and precision != "int8":
        raise NormvitError('Calibration is for int8. Pass precision="int8" too, or leave it out.')
    # The wrapper gives the model a parent, so that it can be replaced like any of its parts.
    root = nn.Sequential(_copy(model)).eval().requires_grad_(False)
    places = list(_fusable_parts(root)) if _kernels_run() else []
    packer = Packer()
    if precision == "int8":
        _require_int8(model, bool(places))
        layers = [layer for *_, part in places for layer in part.modules() if _is_quantizable(layer)]
        packer = Packer(True, {} if calibration is None else sample_inputs(root, layers, calibration))
    with torch.autocast("cpu", enabled=False):
        _fuse_all(places, packer)
    if precision == "int8":
        _report_float_blocks(root[0], type(model).__name__)
        for module in list(root.modules()):
            quantize_head(module, packer)
    for module in list(root.modules()):
        if places and type(module) is ViBid and is_fusable(module.stages, nn.Sequential):
            module.stages = FusedChain(OrderedDict(module.stages._modules.items()))
        if places and type(module) in vit.MODELS:
            chain_blocks(module)
        if isinstance(module, nn.Conv2d) and isinstance(module.weight, nn.Parameter):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
    fast: Any = root.eval().requires_grad_(False)[0]
    return fast


def _copy(model: nn.Module) -> nn.Module:
    """Return a deep copy of a model, even one that is pruned or has weight_norm."""
    # Pruning and weight_norm leave computed weights on a module, which deepcopy refuses.
    tensors = [value for module in model.modules() for value in vars(module).values() if isinstance(value, Tensor)]
    return copy.deepcopy(model, {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf})


def _kernels_run() -> bool:
    """Return whether the chosen backend runs float32 CPU tensors on the C++ kernels."""
    with contextlib.suppress(BackendError):
        return select(torch.ones(1, dtype=torch.float32, device="cpu")) == "cpu"
    return False


def _fusable_parts(parent: nn.Module) -> Iterator[_Place]:
    """Yield the largest modules below `parent` that can be fused."""
    if isinstance(parent, _CONTAINERS) and (type(parent) not in _CONTAINERS or "forward" in vars(parent)):
        return
    if type(parent) in vit.MODELS and uses_vibid_kernels():
        yield from fusable_vit_parts(parent)
    kinds = MVFORMER_PARTS + (VIBID_PARTS if uses_vibid_kernels() else ())
    for name, child in parent._modules.items():
        if child is not None:
            yield from [(parent, name, child)] if describe_for_inference(child, *kinds) else _fusable_parts(child)


def _fuse_all(places: Iterable[_Place], packer: Packer) -> None:
    """Replace each of these submodules with an equivalent that runs on the C++ kernels, where there is one."""
    for parent, name, part in places:
        try:
            setattr(parent, name, fuse(part, packer))
        except ValueError:
            # It has no native step, or a size that only PyTorch broadcasts. Its own parts may still be fused.
            _fuse_all(list(_fusable_parts(part)), packer)


def _is_quantizable(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)


def _require_int8(model: nn.Module, has_fusable_parts: bool) -> None:
    """Raise, with the reason, if this model cannot run in int8 here."""
    devices = {parameter.device.type for parameter in model.parameters()} - {"cpu"}
    if devices:
        raise NormvitError(
            f"int8 runs on the CPU, and this model is on {min(devices)}. Use the CPU (--device cpu), or fp32."
        )
    if cpu.kernels is None:
        raise NormvitError(f"int8 needs the CPU kernels, but {cpu.why_missing}. {_USE_ONNX}")
    if not library().has_int8:
        raise NormvitError(f"int8 needs an x86 CPU with AVX2 or a 64-bit ARM one, not the portable build. {_USE_ONNX}")
    if not _kernels_run():
        raise NormvitError("int8 needs the CPU kernels. Set normvit.backend or NORMVIT_BACKEND to auto or cpu.")
    if any(isinstance(module, Fused) for module in model.modules()):
        raise NormvitError("This model is optimized already. Make the int8 copy from the original.")
    if not has_fusable_parts:
        raise NormvitError(
            f"int8 is for MVFormer, ViBid and timm's VisionTransformer in float32, and this {type(model).__name__} "
            f"holds no unchanged part of one. {_USE_ONNX}"
        )


def _report_float_blocks(fast: nn.Module, kind: str) -> None:
    """Warn of the blocks that stayed in float32, or raise if no layer became int8."""
    left = [name for name, module in fast.named_modules() if isinstance(module, _BLOCKS)]
    cause = "A block with a hook, or with an added, changed or replaced layer, cannot be fused."
    fused = (module for module in fast.modules() if isinstance(module, Fused))
    if not any(weights.dtype == torch.int8 for module in fused for weights in module.parameters()):
        raise NormvitError(f"No layer of this {kind} can run in int8. {cause} {_USE_ONNX}")
    if left:
        warn(f"int8 leaves {len(left)} of this {kind}'s blocks in float32: {some_of(left)}. {cause}")
