"""The modules that replace fused layers, and run them in one call of the C++ kernels."""

import threading
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack

from normvit.errors import BackendError
from normvit.inference.flat import FlatWeights, Location
from normvit.inference.snapshot import ParameterSnapshot
from normvit.ops import cpu
from normvit.ops.dispatch import is_traced
from normvit.ops.matching import is_fusable
from normvit.ops.tensors import is_readable, materialize
from normvit_runtime import kernels

_CANNOT_TRACE = (
    "A model from normvit.optimize runs in native calls that a tracer or a function transform cannot follow. "
    "Trace, script, export or transform the original model."
)


def library() -> ModuleType:
    """Return the C++ extension's `inference` module, in the build for this CPU."""
    if cpu.kernels is None:
        raise BackendError(f"This model was optimized for the CPU kernels, but {cpu.why_missing}.")
    return kernels.load(cpu.kernels.instruction_set).inference


class Call:
    """The description of a native step or of one of its parts, which runtime/csrc/model/ checks and builds.

    Unlike the step, it can be copied, pickled and written to a .nvt file. An argument may be a tensor, another call, a
    number, a string, None, or a list of any of those. A tensor with no axes is passed as a number.
    """

    def __init__(self, function: str, *arguments: Any) -> None:
        self.function, self.arguments = function, list(arguments)


class _Built(NamedTuple):
    """The C++ objects that run a fused module: the extension that made them, each step, and their sequence."""

    functions: ModuleType
    steps: list[Any]
    sequence: Any


class Workspace(threading.local):
    """Scratch memory that a model's native steps reuse from call to call. Each thread has its own."""

    def __init__(self) -> None:
        self.by_library: dict[ModuleType, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Workspace, ()

    def of(self, built_by: ModuleType) -> Any:
        """Return this thread's native workspace for a build of the extension."""
        if built_by not in self.by_library:
            self.by_library[built_by] = built_by.Workspace()
        return self.by_library[built_by]


class Fused(nn.Module):
    """A module that runs in C++ on float32 maps: (N, C, H, W) if `channels_first`, and else (N, H, W, C)."""

    _bfloat16 = False

    def __init__(self, steps: list[Call], workspace: Workspace, channels_first: bool) -> None:
        super().__init__()
        self.workspace, self.channels_first = workspace, channels_first
        self._weights = FlatWeights()
        tensors: dict[Location, Tensor] = {}
        self._plan = self._with_locations(steps, tensors)
        for name, parameter in self._weights.parameters(tensors).items():
            self.register_parameter(name, parameter)
        self._built: tuple[ParameterSnapshot, _Built] | None = None
        self.built()

    def use_bfloat16(self) -> None:
        """Run the float32 products in bfloat16 from now on. The parameters stay in float32."""
        self._bfloat16, self._built = True, None
        self.built()

    def _with_locations(self, value: Any, tensors: dict[Location, Tensor]) -> Any:
        """Return deferred C++ calls with each tensor replaced by its place in the flat buffers, noted in `tensors`."""
        if isinstance(value, Call):
            return Call(value.function, *self._with_locations(value.arguments, tensors))
        if isinstance(value, list):
            return [self._with_locations(entry, tensors) for entry in value]
        if not isinstance(value, Tensor):
            return value
        location = self._weights.reserve(value)
        tensors[location] = value
        return location

    def built(self) -> _Built:
        """Return the C++ objects that run this module. They copy its weights, so a changed parameter rebuilds them."""
        last = self._built
        if last and last[0].is_unchanged(self):
            return last[1]
        if self._bfloat16:
            kernels.require_bfloat16(library())
        functions, snapshot, memory = library(), ParameterSnapshot(self), self._weights.current_memory(self)

        def with_tensors(value: Any) -> Any:
            if isinstance(value, Call):
                return Call(value.function, *with_tensors(value.arguments))
            if isinstance(value, list):
                return [with_tensors(entry) for entry in value]
            if not isinstance(value, Location):
                return value
            tensor = value.view(memory)
            return to_dlpack(tensor) if tensor.dim() else tensor.item()

        steps = [functions.step(call, functions.has_vnni, self._bfloat16) for call in with_tensors(self._plan)]
        built = _Built(functions, steps, functions.sequence(steps))
        self._built = snapshot, built
        return built

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() and not torch.compiler.is_exporting():
            return torch.compiler.disable(self.run)(x)
        return self.run(x)

    def run(self, x: Tensor, steps: _Built | None = None) -> Tensor:
        """Run this module on x in the C++ kernels, or run the prebuilt `steps` if they are given."""
        if _is_traced_or_transformed(x):
            raise BackendError(_CANNOT_TRACE)
        if not x.is_cpu:
            raise BackendError(
                "This model was optimized on the CPU. Move the original to its device, then optimize it."
            )
        functions, _, sequence = steps or self.built()
        x = materialize(x.detach().as_subclass(Tensor)).float()
        x = (x.permute(0, 2, 3, 1) if self.channels_first else x).contiguous()
        y = x.new_empty(sequence.output_shape(x.shape))
        if y.shape[0]:
            if not is_readable(x):
                raise ValueError(f"An optimized model cannot read this input of shape {tuple(x.shape)}")
            sequence.run(torch.get_num_threads(), self.workspace.of(functions), to_dlpack(x), to_dlpack(y))
        return y.permute(0, 3, 1, 2) if self.channels_first else y

    def __prepare_scriptable__(self) -> None:
        raise BackendError(_CANNOT_TRACE)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_built": None}


class FusedChain(nn.Sequential):
    """A sequence of `Fused` blocks that runs as one native call, unless a block has been hooked or replaced."""

    _block_type: type[Fused] = Fused
    _joined: _Built | None = None

    def forward(self, x: Tensor) -> Tensor:
        blocks: list[Any] = list(self)
        if (
            torch.compiler.is_compiling()
            or _is_traced_or_transformed(x)
            or not blocks
            or not all(is_fusable(block, self._block_type) for block in blocks)
        ):
            return super().forward(x)
        steps, joined = [step for block in blocks for step in block.built().steps], self._joined
        if joined is None or joined.steps != steps:
            functions = blocks[0].built().functions
            self._joined = joined = _Built(functions, steps, functions.sequence(steps))
        return blocks[0].run(x, joined)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_joined": None}


def _is_traced_or_transformed(x: object) -> bool:
    """Return whether a tracer or a function transform is active, which would miss the native call."""
    return (
        not isinstance(x, Tensor)
        or torch.jit.is_tracing()
        or is_traced()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )
