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
from normvit_runtime import kernels
from normvit_runtime.console import some_of, warn
from normvit_runtime.errors import NormvitError

Model = TypeVar("Model", bound=nn.Module)
# A parent module, the name of one of its children, and that child.
_Place = tuple[nn.Module, str, nn.Module]

PRECISIONS = ("fp32", "bf16", "int8")

# A subclass of one of these, or a new `forward` on one, may reach into its parts, so they must stay as they are.
_CONTAINERS = (MVFormer, ViBid, mvformer_blocks.Stage, vibid_blocks.Head, *vit.MODELS)
_BLOCKS = (mvformer_blocks.Block, vibid_blocks.Block, vibid_blocks.ClassBlock, vit.Block)
_REMEDIES = {"bf16": "Use fp32.", "int8": "`normvit export RUN --int8` quantizes any model for ONNX Runtime."}


def optimize(model: Model, precision: str = "fp32", calibration: Iterable[Any] | None = None) -> Model:
    """Return a fast, inference-only copy of a model. The model itself is not changed.

    On the CPU kernels, the float32 parts of each MVFormer, ViBid or timm VisionTransformer (ViT, DeiT, DINOv2) in it
    are fused into native calls. A part with a replaced layer, a hook or a parametrization stays as it is. All else is
    put in eval mode and channels-last memory.

    Args:
        model: Any module: a classifier, a feature extractor, or a detector or segmenter around one.
        precision: "fp32" gives the model's own outputs. "bf16" and "int8" run the fused parts' matrix products in 16
            and 8 bits, and raise a NormvitError where they cannot: off the CPU kernels, on a CPU without the
            instructions, or with no layer to fuse. They warn of blocks that stay in float32.
        calibration: For int8, a few batches of typical images, prepared as the model takes them, or a data loader of
            (images, labels). They show which channels hold outliers, and a few dozen images are enough, so only
            the first 32 batches are read. Without them, int8 is a little less exact, and ViBid's stem stays in float32.
    """
    if precision not in PRECISIONS:
        raise NormvitError(f"The precision for inference is fp32, bf16 or int8, and not {precision!r}.")
    if calibration is not None and precision != "int8":
        raise NormvitError('Calibration is for int8. Pass precision="int8" too, or leave it out.')
    # The wrapper gives the model a parent, so that it can be replaced like any of its parts.
    root = nn.Sequential(_copy(model)).eval().requires_grad_(False)
    places = list(_fusable_parts(root)) if _kernels_run() else []
    packer = Packer()
    if precision != "fp32":
        _require_precision(precision, model, bool(places))
    if precision == "int8":
        layers = [layer for *_, part in places for layer in part.modules() if _is_quantizable(layer)]
        packer = Packer(True, {} if calibration is None else sample_inputs(root, layers, calibration))
    with torch.autocast("cpu", enabled=False):
        _fuse_all(places, packer)
    if precision != "fp32":
        _report_float_blocks(precision, root[0], type(model).__name__)
    for module in list(root.modules()):
        if precision == "int8":
            quantize_head(module, packer)
        if precision == "bf16" and isinstance(module, Fused):
            module.use_bfloat16()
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


def _require_precision(precision: str, model: nn.Module, has_fusable_parts: bool) -> None:
    """Raise, with the reason, if this model cannot run in bf16 or int8 here."""
    devices, remedy = {parameter.device.type for parameter in model.parameters()} - {"cpu"}, _REMEDIES[precision]
    if devices:
        raise NormvitError(
            f"{precision} runs on the CPU, and this model is on {min(devices)}. Use the CPU (--device cpu), or fp32."
        )
    if cpu.kernels is None:
        raise NormvitError(f"{precision} needs the CPU kernels, but {cpu.why_missing}. {remedy}")
    if precision == "bf16":
        kernels.require_bfloat16(library())
    elif not library().has_int8:
        raise NormvitError(f"int8 needs an x86 CPU with AVX2 or a 64-bit ARM one, not the portable build. {remedy}")
    if not _kernels_run():
        raise NormvitError(f"{precision} needs the CPU kernels. Set normvit.backend or NORMVIT_BACKEND to auto or cpu.")
    if any(isinstance(module, Fused) for module in model.modules()):
        raise NormvitError(f"This model is optimized already. Make the {precision} copy from the original.")
    if not has_fusable_parts:
        raise NormvitError(
            f"{precision} is for MVFormer, ViBid and timm's VisionTransformer in float32, and this "
            f"{type(model).__name__} holds no unchanged part of one. {remedy}"
        )


def _report_float_blocks(precision: str, fast: nn.Module, kind: str) -> None:
    """Warn of the blocks that stayed in float32, or raise if no layer runs in `precision`."""
    # A fused ViT block keeps its original, for calls with a mask.
    left = [
        name for name, part in fast.named_modules() if isinstance(part, _BLOCKS) and not name.endswith("with_masks")
    ]
    cause = "A block with a hook, or with an added, changed or replaced layer, cannot be fused."
    fused = [weights for module in fast.modules() if isinstance(module, Fused) for weights in module.parameters()]
    if not any(precision == "bf16" or weights.dtype == torch.int8 for weights in fused):
        raise NormvitError(f"No layer of this {kind} can run in {precision}. {cause} {_REMEDIES[precision]}")
    if left:
        warn(f"{precision} leaves {len(left)} of this {kind}'s blocks in float32: {some_of(left)}. {cause}")
