"""Checks that an exported graph gives its PyTorch model's outputs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from normvit_runtime.backends.onnx import OnnxBackend
from normvit_runtime.errors import NormvitError

# The largest error allowed: relative to the largest logit or the image's side, and absolute for scores and masks.
TOLERANCE = 1e-3


def trial_images(count: int, height: int, width: int) -> Tensor:
    """Return seeded test images of large patches plus noise, which excite both coarse and fine filters."""
    generator = torch.Generator().manual_seed(height)
    blotches = F.interpolate(torch.randn(count, 3, 5, 5, generator=generator), (height, width), mode="nearest")
    return blotches + 0.3 * torch.randn(blotches.shape, generator=generator)


def run(graph: bytes, images: Tensor) -> dict[str, Tensor]:
    try:
        outputs = OnnxBackend(graph, torch.get_num_threads())(images.numpy())
        return {name: torch.from_numpy(value) for name, value in outputs.items()}
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime has a class for each status code.
        reason = str(error).splitlines()[0][-300:]
        raise NormvitError(
            f"The graph does not run in ONNX Runtime on {tuple(images.shape)}, so nothing was written: {reason}"
        ) from error


def logits_error(found: Tensor, wanted: Tensor) -> float:
    if found.shape != wanted.shape:
        return torch.inf
    return float((found - wanted).abs().max() / wanted.abs().max().clamp_min(1))


def check_tolerance(error: float, images: Tensor) -> float:
    if not error <= TOLERANCE:
        raise NormvitError(
            f"The graph and PyTorch disagree by {error:.2g} on {tuple(images.shape)}, so nothing was written. "
            "The run's best/ folder still runs through normvit.load."
        )
    return error
