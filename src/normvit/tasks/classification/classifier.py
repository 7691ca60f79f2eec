"""What tasks share whose model is a timm classifier, which sees each image as one square."""

from typing import TYPE_CHECKING, Any

from normvit.models import bundled, timm_models
from normvit.recipes.settings import Settings
from normvit.tasks import balance, flips
from normvit.tasks.classification import defaults
from normvit.tasks.context import RunContext
from normvit.tasks.task import Task
from normvit_runtime.preprocessing import Preprocessing

if TYPE_CHECKING:
    from normvit.exporting.graph import Exporter


class Classifier(Task):
    own_settings = frozenset({"fit_head", "resize", "balance", "vflip", "quarter_turns", "color_jitter"})
    is_explainable = True

    @classmethod
    def default_model(cls, context: RunContext) -> str:
        return "vibid_nano"

    @classmethod
    def defaults(cls, context: RunContext) -> dict[str, Any]:
        return defaults.defaults(context)

    @classmethod
    def learning_rate(cls, settings: Settings, context: RunContext) -> float:
        return defaults.learning_rate(settings, context)

    @classmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        # ViBid's stem has the same weights at any stride, and at 16 a tiny image would be left with a token or four.
        is_bundled = settings.pretrained and bundled.has_weights(settings.model)
        can_shrink = is_bundled and settings.img_size < 64 and timm_models.family(settings.model) == "vibid"
        return timm_models.size_arguments(settings.model, settings.img_size, settings.is_warm and not can_shrink)

    @classmethod
    def preprocessing(cls, settings: Settings, normalization: Preprocessing) -> Preprocessing:
        kept = settings.crop_pct if settings.resize == "crop" else 1.0
        return normalization.model_copy(update={"crop_pct": kept, "resize": settings.resize})

    def announcements(self, settings: Settings) -> list[str]:
        whole = [f"resize   {settings.resize}, so that the whole of each image is seen"] * (settings.resize != "crop")
        return [
            *balance.announcements(self.card, settings, self.metric, "images"),
            *whole,
            *flips.announcements(settings),
        ]

    def exporter(self) -> "Exporter":
        from normvit.exporting.graph import Exporter

        return Exporter(self.card)
