"""A teacher's outputs for an image crop, as one vector: its pooled features, then its tokens row by row."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from normvit.tasks.pretraining.views import Views
from normvit.weights.teachers import Teacher
from normvit_runtime.errors import NormvitError, UnreadableImage

_BATCH, _VIEWS_FOR_STATISTICS = 16, 128


class Layout(NamedTuple):
    """The sizes of the parts of a teacher's output vector. `grid` is the number of tokens along a side."""

    pooled_width: int
    token_width: int
    grid: int

    @property
    def length(self) -> int:
        return self.pooled_width + self.grid**2 * self.token_width

    def split(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Split vectors into pooled features, (N, pooled width), and tokens, (N, token width, grid, grid)."""
        tokens = vectors[:, self.pooled_width :].unflatten(1, (self.grid, self.grid, self.token_width))
        return vectors[:, : self.pooled_width], tokens.permute(0, 3, 1, 2)


def layout_of(teacher: Teacher) -> Layout:
    """Measure a teacher's output sizes by running it once."""
    if not hasattr(teacher.model, "forward_intermediates"):
        raise NormvitError(f"timm gives no feature maps of {teacher.name}. Choose another --teacher.")
    size, device = teacher.preprocessing.size, next(teacher.model.parameters()).device
    pooled, tokens = _features(teacher.model, torch.zeros(1, 3, size, size, device=device))
    return Layout(pooled.shape[1], *tokens.shape[1:3])


@torch.no_grad()
def _features(model: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    final, (tokens,) = model.forward_intermediates(images, 1, norm=True)
    return model.forward_head(final, pre_logits=True), tokens


class TeacherOutputs:
    """Runs a teacher on crops. With `largest_grid`, its tokens are averaged down to at most that many a side."""

    def __init__(
        self,
        teacher: Teacher,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        largest_grid: int | None = None,
    ) -> None:
        self.teacher, self.device, self.dtype = teacher, device, dtype
        layout = layout_of(teacher)
        self.layout = layout._replace(grid=min(layout.grid, largest_grid or layout.grid))

    def __deepcopy__(self, _: object) -> Self:
        return self

    def of_images(self, images: Tensor) -> Tensor:
        """Return the teacher's output vectors for a normalized batch."""
        with self.teacher.without_fp16(self.device):
            pooled, tokens = _features(self.teacher.model, images.to(self.device, self.dtype))
        if tokens.shape[2] > self.layout.grid:
            tokens = F.adaptive_avg_pool2d(tokens, self.layout.grid)
        return torch.cat([pooled, tokens.permute(0, 2, 3, 1).flatten(1)], 1)

    def of_pixels(self, pixels: Tensor) -> Tensor:
        """Return the teacher's output vectors for uint8 images in (N, H, W, 3), at its own size."""
        return self.of_images(torch.from_numpy(self.teacher.preprocessing.normalize(pixels.cpu().numpy())))

    def of_views(self, views: Views, indices: Sequence[int]) -> np.ndarray:
        """Return the teacher's output vectors for these crops, in float16. An unreadable image's rows are zero."""
        rows = np.zeros((len(indices), self.layout.length), np.float16)
        for start in range(0, len(indices), _BATCH):
            pixels = {}
            for row in range(start, min(start + _BATCH, len(indices))):
                with contextlib.suppress(UnreadableImage):
                    pixels[row] = teacher_pixels(views.view(indices[row]), self.teacher.preprocessing.size)
            if pixels:
                rows[list(pixels)] = self.of_pixels(torch.from_numpy(np.stack(list(pixels.values())))).half().cpu()
        return rows


class Targets(TeacherOutputs):
    """Computes a teacher's outputs, and standardizes each channel by its statistics over a sample of crops.

    Otherwise a few channels would hold most of the variance.
    """

    def __init__(self, teacher: Teacher, views: Views, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(teacher, device, dtype)
        teacher.on(device).to(dtype)
        spread = np.unique(np.linspace(0, len(views) - 1, _VIEWS_FOR_STATISTICS).astype(int)).tolist()
        sample = torch.from_numpy(self.of_views(views, spread)).float()
        pooled, tokens = self.layout.split(sample[sample.any(1)])
        parts = torch.std_mean(pooled, 0, correction=0), torch.std_mean(tokens, (0, 2, 3), correction=0)
        std, mean = (torch.cat([one, many.repeat(self.layout.grid**2)]) for one, many in zip(*parts, strict=True))
        self._mean, self._scale = mean, 1 / std.clamp_min(0.05 * std.mean())

    def standardized(self, vectors: Tensor) -> Tensor:
        return (vectors.float() - self._mean.to(vectors.device)) * self._scale.to(vectors.device)


def teacher_pixels(view: Image.Image, size: int) -> np.ndarray:
    return np.asarray(view.resize((size, size), Image.Resampling.BICUBIC))
