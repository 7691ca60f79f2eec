"""Reports the installed versions, the hardware and the kernels in use, and tests those kernels."""

import importlib.metadata
import platform
from typing import Any

import torch

from normvit import __version__, host
from normvit.engine import machine
from normvit.engine.world import pick_device
from normvit.errors import BackendError
from normvit.layers import BiNormAttention, MultiViewNorm, MultiViewTokenMixer, StarReLU
from normvit.ops import cpu, dispatch

_PACKAGES = ("torch", "torchvision", "timm", "pillow", "triton", "onnxruntime", "tensorboard")


def diagnose() -> dict[str, Any]:
    device = pick_device("auto")
    found: dict[str, Any] = {"normvit": __version__, "python": platform.python_version()}
    found |= {name: _version(name) for name in _PACKAGES}
    found |= {
        "platform": platform.platform(),
        "threads": torch.get_num_threads(),
        "memory": f"{host.memory() / 2**30:.0f} GiB",
        "gpus": ", ".join(torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())) or "none",
        "device": f"{device}, {machine.native_precision(device)}",
    }
    if cpu.kernels is None:
        found["cpu kernels"] = f"unavailable, so the slower PyTorch reference runs: {cpu.why_missing}"
    else:
        threads = "threaded" if cpu.kernels.threaded else "one thread, as the compiler had no OpenMP"
        found["cpu kernels"] = f"{cpu.kernels.instruction_set}, {threads}"
    try:
        found["backend"] = f"{dispatch.requested()}: {dispatch.describe_backend(device)}"
        error = _largest_error(device)
        found["self-check"] = f"{'passed' if error < 1e-3 else 'FAILED'}, {error:.0e} from the float64 reference"
        found["ok"] = error < 1e-3
    except BackendError as fault:
        found |= {"backend": str(fault), "ok": False}
    return found


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _largest_error(device: torch.device) -> float:
    layers = torch.nn.Sequential(MultiViewNorm(24), MultiViewTokenMixer(24), StarReLU(), BiNormAttention(24, 2))
    x = torch.randn(2, 5, 6, 24, requires_grad=True)
    y = layers.to(device)(x.to(device)).cpu()
    with dispatch.backend("reference"):
        found = y, *torch.autograd.grad(y.square().sum(), x)
        y = layers.cpu().double()(x.double())
        wanted = y, *torch.autograd.grad(y.square().sum(), x)
    return torch.stack([(a - b).abs().max() / b.abs().max() for a, b in zip(found, wanted, strict=True)]).max().item()
