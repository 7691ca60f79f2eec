"""Checks the Triton kernels against the reference before `auto` uses them, so that no GPU trains on wrong numbers."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from normvit.ops import reference
from normvit.ops.launch import binorm, kernels, mvn, star_relu

_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def passes(device: torch.device, dtype: torch.dtype, binorm_tile: tuple[int, int] | None = None) -> bool:
    """Return whether the Triton kernels run on this GPU and match the reference. Warn if they do not.

    Args:
        device: The GPU.
        dtype: The inputs' dtype.
        binorm_tile: The widths of q and v at which to check BiNorm. None checks the other kernels.
    """
    # A new thread is free of the caller's autocast, grad mode, hooks and tracing.
    with ThreadPoolExecutor(1) as pool:
        fault = pool.submit(_first_fault, device, dtype, binorm_tile).result()
    if fault:
        what = f"BiNorm with heads up to {max(binorm_tile)} wide in {dtype}" if binorm_tile else dtype
        warnings.warn(f"normvit uses its slower PyTorch reference for {what} on {device}: {fault}", stacklevel=1)
    return not fault


def _first_fault(device: torch.device, dtype: torch.dtype, binorm_tile: tuple[int, int] | None) -> str | None:
    """Return a phrase that describes the first kernel to fail, or None if all pass."""
    try:
        for name, found, wanted in _results(device, dtype, binorm_tile):
            for ours, exact in zip(found, wanted, strict=True):
                error = float((ours.cpu() - exact.detach()).abs().max() / exact.detach().abs().max())
                if not error <= _TOLERANCES[dtype]:
                    return f"the Triton kernel of {name} is off by {error:.2g}"
    except Exception as error:  # Triton may be missing, lack a C compiler, or not know this GPU.
        return f"the Triton kernels do not run ({type(error).__name__}: {str(error).strip()[-200:]})"
    return None


def _results(
    device: torch.device, dtype: torch.dtype, binorm_tile: tuple[int, int] | None
) -> Iterator[tuple[str, Sequence[Tensor], Sequence[Tensor]]]:
    """Yield each kernel's name, its outputs and gradients on random inputs, and the reference's in float64."""
    generator = torch.Generator().manual_seed(0)

    def noise(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
        return (torch.randn(shape, generator=generator, device="cpu") + 0.5).to(device, dtype)

    def compare(op: Any, equation: Callable[..., Tensor], tensors: list[Tensor], *constants: Any) -> tuple[Any, Any]:
        y, *statistics = op.forward(*tensors, *constants, "triton")
        grad, exact = noise(*y.shape), [x.cpu().double().requires_grad_() for x in tensors]
        wanted = equation(*exact)
        # MVN's first constant, its running statistics, comes before the saved statistics.
        found = [y, *op.backward(grad, *tensors, *constants[:1], *statistics, *constants[1:], "triton")]
        return found, [wanted, *torch.autograd.grad(wanted, exact, grad.cpu().double())]

    def normalized(running: Tensor | None, eps: list[float]) -> Callable[..., Tensor]:
        return lambda x, rows: reference.mvn(x, rows, None if running is None else running.cpu(), eps, 0, "")[0]

    if binorm_tile:
        d, e = binorm_tile
        qkv = noise(2, 300, 2, 2 * d + e).split([d, d, e], dim=3)
        yield "BiNorm", *compare(binorm, reference.binorm_tokens_first, list(qkv))
        return
    x, parameters, affine = noise(3, 75, 80), noise(5, 80, dtype=torch.float32), noise(2, dtype=torch.float32)
    # With running statistics, this relative eps limits the batch view of some channels, and not of others.
    for stored, eps in ((None, [1e-5] * 3), (parameters[:2].abs() + 1, [1e-5] * 3 + [0.5])):
        yield "MVN", *compare(mvn, normalized(stored, eps), [x, parameters], stored, eps, 0, "")
    yield "StarReLU", *compare(star_relu, reference.star_relu, [x, affine])
    running, batch = torch.zeros(2, 80, device=device), noise(3, 80, dtype=torch.float64).abs() + 2
    kernels("triton").mvn_track(batch, 0.5, *running)
    mean, variance, count = batch.cpu()
    yield "MVN's running statistics", list(running), [mean / 2, variance * count / (count - 1) / 2]
