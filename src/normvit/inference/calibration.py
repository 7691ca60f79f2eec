"""Samples the inputs of each layer, from which int8 quantization learns which channels hold outliers."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit_runtime.errors import NormvitError

_TOKENS_PER_LAYER = 1024
# A loader may hold a whole data set, or never end.
_MAX_BATCHES = 32


class _Reservoir:
    """A forward pre-hook that keeps a uniform random sample of its layer's input tokens."""

    def __init__(self) -> None:
        self.generator = torch.Generator().manual_seed(0)
        self.keys, self.tokens = torch.empty(0), torch.empty(0)

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        tokens = _tokens(layer, inputs[0].float())
        keys, chosen = torch.rand(len(tokens), generator=self.generator).topk(min(len(tokens), _TOKENS_PER_LAYER))
        keys, tokens = torch.cat([self.keys, keys]), torch.cat([self.tokens, tokens[chosen]])
        self.keys, kept = keys.topk(min(len(keys), _TOKENS_PER_LAYER))
        self.tokens = tokens[kept]


def _tokens(layer: Any, x: Tensor) -> Tensor:
    """Return a layer's input as (tokens, inputs). A convolution's tokens are patches of (rows, columns, channels)."""
    if isinstance(layer, nn.Linear):
        return x.flatten(0, -2)
    if isinstance(layer, nn.ConvTranspose2d):
        return x.movedim(1, -1).flatten(0, -2)
    size, stride = layer.kernel_size[0], layer.stride[0]
    patches = F.pad(x, [layer.padding[0]] * 4).unfold(2, size, stride).unfold(3, size, stride)
    return patches.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(0, 2)


def sample_inputs(model: nn.Module, layers: Iterable[nn.Module], batches: Iterable[Any]) -> dict[nn.Module, Tensor]:
    """Run the model on the first batches, and return sampled (tokens, inputs) for each of `layers` that ran."""
    reservoirs = {layer: _Reservoir() for layer in layers}
    handles = [layer.register_forward_pre_hook(reservoir) for layer, reservoir in reservoirs.items()]
    try:
        with torch.no_grad():
            for batch in [batches] if isinstance(batches, Tensor) else islice(batches, _MAX_BATCHES):
                model(_images(batch))
    finally:
        for handle in handles:
            handle.remove()
    samples = {layer: reservoir.tokens for layer, reservoir in reservoirs.items() if len(reservoir.tokens)}
    if not samples:
        raise NormvitError("The calibration batches hold no image. Give at least one batch, or calibration=None.")
    if not all(tokens.isfinite().all() for tokens in samples.values()):
        raise NormvitError("The calibration batches lead to NaN or infinity in the model. Check them, and its weights.")
    return samples


def _images(batch: Any) -> Any:
    """Return the float32 images of a batch, which is a tensor, a list of images, or a loader's (images, labels)."""
    if isinstance(batch, list | tuple) and batch and not (isinstance(batch[0], Tensor) and batch[0].dim() == 3):
        batch = batch[0]
    is_list = isinstance(batch, list | tuple) and all(isinstance(image, Tensor) for image in batch)
    if not is_list and not (isinstance(batch, Tensor) and batch.dim() == 4 and batch.is_floating_point()):
        found = (
            f"a {batch.dtype} tensor of shape {tuple(batch.shape)}" if torch.is_tensor(batch) else type(batch).__name__
        )
        raise NormvitError(f"A calibration batch is (N, C, H, W) floats, prepared as for the model, and not {found}.")
    # int8 is made from a float32 model, whatever a loader's floats are.
    return [image.float() for image in batch] if is_list else batch.float()
