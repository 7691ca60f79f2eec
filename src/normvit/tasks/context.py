"""What is known of a new run when its default settings are chosen."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from normvit.data.labels.dataset import DataSet, Split
from normvit.models import bundled, dinov2, timm_models
from normvit.recipes.settings import Settings
from normvit_runtime.card import Card


@dataclass(frozen=True)
class RunContext:
    """What a new run's defaults are chosen from: the user's settings, the data, the model and the machine."""

    # The user's settings, with all others at their values in `Settings`.
    asked: Settings
    # Only the settings that the user gave.
    given: dict[str, Any]
    dataset: DataSet
    # The run's classes, by which `train` is numbered. The data set may name more.
    classes: list[str]
    train: Split
    # Width and height of some of the training images.
    sizes: list[tuple[int, int]]
    on_cpu: bool
    # The card of the run that --init names.
    earlier: Card | None
    # The number of unlabelled images that are trained on too.
    unlabelled: int = 0
    # The image size at which the bundled weights work best, for modules that must not import torch.
    bundled_size: ClassVar[int] = bundled.SIZE

    def median_side(self, side: Callable[[tuple[int, int]], int], step: int) -> int:
        """Return the median of the images' short (`min`) or long (`max`) side, rounded to a multiple of `step`."""
        return step * round(statistics.median(map(side, self.sizes)) / step)

    @property
    def cfg(self) -> Any:
        """timm's `PretrainedCfg` of the model."""
        return timm_models.default_cfg(self.asked.model)

    @property
    def family(self) -> str:
        """The first word of the model's architecture, such as vibid."""
        return timm_models.family(self.asked.model)

    @property
    def is_batch_normed(self) -> bool:
        """Whether the model has BatchNorm layers and no LayerNorm."""
        kinds = [type(module).__name__ for module in timm_models.create(self.asked.model).modules()]
        return any("BatchNorm" in kind for kind in kinds) and not any("LayerNorm" in kind for kind in kinds)

    @property
    def is_distilled_nano(self) -> bool:
        """Whether the model is one with bundled weights (a nano), and starts from those or from a `pretrain` run."""
        asked, is_pretraining = self.asked, self.earlier is not None and not self.earlier.classes
        return bundled.has_weights(asked.model) and (is_pretraining or (asked.pretrained and asked.weights is None))

    @property
    def dinov2_blocks(self) -> int | None:
        """The model's number of blocks if it starts from a DINOv2's weights or from a run of one, or else None."""
        asked = self.asked
        architecture = (dinov2.architecture_of(asked.model) or asked.model).partition(".")[0].replace("_reg4", "")
        return dinov2.DEPTHS.get(architecture) if asked.starts_trained and "depth" not in asked.model_args else None
