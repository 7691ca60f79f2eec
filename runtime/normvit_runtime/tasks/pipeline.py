"""The steps before and after a model: from an image to its input, and from its output to a prediction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image

from normvit_runtime.backends import Backend
from normvit_runtime.backends.native import NativeBackend
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError
from normvit_runtime.overrides import Overrides
from normvit_runtime.tasks.prediction import Prediction


class Pipeline(ABC):
    """One task's preprocessing and postprocessing. Training, `evaluate`, `predict` and exported files all use it.

    By default the model sees each image as one square.
    """

    prediction: ClassVar[type[Prediction]]
    # The fields of `Overrides` that apply to this task.
    overridable: ClassVar[frozenset[str]] = frozenset({"img_size"})

    def __init__(self, card: Card) -> None:
        self.card = card

    @property
    def min_side(self) -> int | None:
        """The short side to which an image may be reduced while it is decoded, or None to decode it whole."""
        return self.card.preprocessing.min_side

    @property
    def batch_size(self) -> int:
        """How many images to predict at once by default."""
        return max(1, min(256, 32 * 224**2 // self.card.preprocessing.size**2))

    def overridden(self, overrides: Overrides, has_fixed_size: bool = False) -> Self:
        """Return a copy with the user's image size, tile size and detection limits in place of the model's own.

        `has_fixed_size` says that the model runs at one size only.
        """
        overrides.check(self.card.task, self.overridable)
        size = self.card.preprocessing.size
        if has_fixed_size and overrides.img_size not in (None, size):
            raise NormvitError(f"{self.card.architecture} runs only at {size} px. Leave out --img-size.")
        return type(self)(self._overridden_card(overrides))

    def _overridden_card(self, overrides: Overrides) -> Card:
        own = self.card.preprocessing
        resized = own.model_copy(update={"size": overrides.img_size or own.size})
        return self.card.model_copy(update={"preprocessing": resized})

    def check_can_predict(self) -> None:  # noqa: B027 - nearly every model can
        """Raise if the model gives only features, as one from `pretrain` does."""

    def prepare(self, image: Image.Image) -> Any:
        """Resize one RGB image for `predict`. This part may run in a loader's worker."""
        return np.asarray(self.card.preprocessing.resized(image))

    def prepare_array(self, pixels: np.ndarray) -> Any | None:
        """Return what `prepare` would for an array of RGB bytes that needs no resizing, and None for any other."""
        return pixels if pixels.shape[:2] == self._unchanged_size else None

    @cached_property
    def _unchanged_size(self) -> tuple[int, int] | None:
        """The size of an image that `prepare` leaves as it is, if there is one."""
        own = self.card.preprocessing
        size = own.size, own.size
        return size if own.fitted(size) == size and own.crop_box(size) == (0, 0, *size) else None

    def as_batch(self, prepared: Any) -> np.ndarray:
        """Return one prepared image as a normalized batch of one."""
        return self.card.preprocessing.stack([prepared])

    def down_to(self, min_score: float | None, backend: Backend) -> Self:
        """Return a pipeline whose predictions on `backend` hold all that scores `min_score` or more."""
        return self

    def outputs(self, backend: Backend, images: Sequence[np.ndarray], **options: float) -> dict[str, np.ndarray]:
        """Run the model on resized RGB images of one size. `options` go to the backend."""
        pixels = images[0][None] if len(images) == 1 else np.stack(images)
        inputs = pixels if isinstance(backend, NativeBackend) else self.card.preprocessing.normalize(pixels)
        return backend(inputs, **options)

    @abstractmethod
    def predict(self, backend: Backend, inputs: Sequence[Any]) -> Sequence[Any]:
        """Run the model on images from `prepare`, and return a prediction for each."""

    def describe_resizing(self) -> str:
        """Return the model card's sentence on how an image is brought to the model's size."""
        own = self.card.preprocessing
        if own.resize == "squash":
            return f"Resize both sides to {own.size} px"
        if own.resize == "pad":
            return f"Resize the long side to {own.size} px and centre the image on a square of the mean colour"
        return f"Resize the short side to {int(own.size / own.crop_pct)} px and crop the central {own.size} px"
