"""Checks that an exported file gives its PyTorch model's outputs."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from normvit_runtime.backends.onnx import OnnxBackend
from normvit_runtime.errors import NormvitError
from normvit_runtime.preprocessing import Preprocessing

# The largest error allowed: relative to the largest logit or the image's side, and absolute for scores and masks.
TOLERANCE = 1e-3
# Boxes whose scores tie to the last bits may swap places at a cut or in NMS.
_LEAST_MATCHED = 0.9


def trial_images(count: int, height: int, width: int) -> Tensor:
    """Return seeded test images of large patches plus noise, which excite both coarse and fine filters."""
    generator = torch.Generator().manual_seed(height)
    blotches = F.interpolate(torch.randn(count, 3, 5, 5, generator=generator), (height, width), mode="nearest")
    return blotches + 0.3 * torch.randn(blotches.shape, generator=generator)


def as_pixels(images: Tensor, preprocessing: Preprocessing) -> np.ndarray:
    """Return the RGB bytes in (N, H, W, 3) that are nearest to normalized images."""
    values = images.permute(0, 2, 3, 1) * torch.tensor(preprocessing.std) + torch.tensor(preprocessing.mean)
    return (255 * values).round().clamp(0, 255).to(torch.uint8).contiguous().numpy()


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


def objects_error(found: dict[str, Tensor], wanted: list[tuple[Tensor, ...]], side: int) -> float:
    """Return how far objects are from their nearest counterparts, ignoring the few that a tie may have swapped."""
    errors = []
    for index, (boxes, *others) in enumerate(wanted):
        ours, theirs = (
            torch.cat([x.reshape(len(x), x.shape[1:].numel()).float() for x in parts], 1)
            for parts in (
                [x[index] / side if name == "boxes" else x[index] for name, x in found.items()],
                [boxes / side, *others],
            )
        )
        # There can be thousands of rows of padding. The last stands for them all.
        ours, theirs = (torch.cat([rows[:-1][rows[:-1, 4] != 0], rows[-1:]]) for rows in (ours, theirs))
        distances = torch.cdist(ours, theirs, p=torch.inf).nan_to_num(torch.inf)
        for nearest, rows in ((distances.amin(1), ours), (distances.amin(0), theirs)):
            objects = nearest[rows[:, 4] != 0]
            errors.append(float(objects.quantile(_LEAST_MATCHED, interpolation="lower")) if len(objects) else 0.0)
    return max(errors)


def check_tolerance(error: float, images: Tensor) -> float:
    if not error <= TOLERANCE:
        raise NormvitError(
            f"The export and PyTorch disagree by {error:.2g} on {tuple(images.shape)}, so nothing was written. "
            "The run's best/ folder still runs through normvit.load."
        )
    return error
