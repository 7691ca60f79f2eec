"""The default settings of pretraining."""

from typing import Any, ClassVar

from normvit.recipes.settings import Settings
from normvit.tasks.defaults import Defaults, clamp

TEACHER = "facebook/dinov2-small"


class PretrainingDefaults(Defaults):
    """The defaults for distilling a teacher on images without labels."""

    fixed: ClassVar[dict[str, Any]] = {"teacher": TEACHER, "optimizer": "muon", "crop_scale": 0.4, "layer_decay": None}
    chosen = Defaults.chosen - {"layer_decay"} | {"teacher_size", "val_fraction"}

    def model(self) -> str:
        return "vibid_nano"

    def choose(self) -> dict[str, Any]:
        from normvit.models.timm_models import patch_size
        from normvit.tasks.pretraining.views import view_side
        from normvit.weights.teachers import names_a_run

        context, on_cpu, teacher = self.context, self.context.on_cpu, self.context.asked.teacher or TEACHER
        size = clamp(context.median_side(min, 32), 32, 96 if on_cpu else 160)
        if context.earlier is not None and context.earlier.task == "pretraining":
            size = context.earlier.preprocessing.size
        views = len(context.train) * context.asked.views
        chosen = {"img_size": size, "epochs": clamp((200_000 if on_cpu else 5_000_000) / views, 3, 100)}
        if not names_a_run(teacher):
            # As many tokens as a stride of 16 gives the view.
            tokens = max(2, round(view_side(context.given.get("img_size", size)) / 16))
            chosen["teacher_size"] = patch_size(teacher) * tokens
        return chosen | {"batch_size": 32 if views < 5_000 else 128 if on_cpu else 512}

    def learning_rate(self, settings: Settings) -> float:
        rate = {"muon": 2.4e-3, "adamw": 1e-3, "sgd": 0.1}[settings.optimizer]
        return rate * (0.5 if settings.starts_trained else 1) * min(settings.batch_size / 128, 2) ** 0.5
