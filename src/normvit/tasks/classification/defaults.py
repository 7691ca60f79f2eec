"""The default settings of a classifier."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from normvit.recipes.settings import Settings
from normvit.tasks.balance import imbalance
from normvit.tasks.classification.shapes import WHOLE, crop_warnings
from normvit.tasks.defaults import Defaults, clamp, explain
from normvit_runtime.console import warn

if TYPE_CHECKING:
    from normvit.tasks.evidence.images import ImageEvidence

# Classes are balanced from this ratio of the commonest to the rarest.
IMBALANCED = 4
# AdamW's peak rate at a batch of 32, from scratch.
_SCRATCH_RATES = {"mvformer": 3e-4, "vibid": 5e-4}


class ClassifierDefaults(Defaults):
    """The defaults that single-label and multi-label classifiers share."""

    chosen = Defaults.chosen | {"optimizer", "fit_head", "freeze_stages", "batch_stats", "balance"}
    chosen |= {"resize", "crop_pct", "crop_scale", "rand_augment", "fit_teacher", "teacher_images"}
    chosen |= {"teacher", "teacher_size", "hflip", "vflip"}

    def model(self) -> str:
        return "vibid_nano"

    @cached_property
    def _evidence(self) -> "ImageEvidence | None":
        from normvit.tasks.classification.measured import evidence_for

        return evidence_for(self.context)

    def choose(self) -> dict[str, Any]:
        from normvit.tasks.classification.measured import measured

        usual = self._usual()
        return usual | (measured(self.context, self._evidence, usual) if self._evidence else {})

    def _usual(self) -> dict[str, Any]:
        """Return the defaults that stand unless measuring the images shows that one of them does harm."""
        context, cfg = self.context, self.context.cfg
        asked, earlier, on_cpu = context.asked, context.earlier, context.on_cpu
        images = len(context.train) + context.unlabelled
        warm = asked.starts_trained
        largest = cfg.input_size[-1] if not on_cpu else 128 if warm else 96
        size = clamp(context.median_side(min, 16), 64 if warm else 32, largest)
        chosen: dict[str, Any] = {"img_size": cfg.input_size[-1] if cfg.fixed_input_size else size}
        if warm:
            chosen |= {"fit_head": True, "crop_pct": earlier.preprocessing.crop_pct if earlier else cfg.crop_pct}
        elif asked.model == "vibid_nano" or (asked.model == "mvformer_nano" and asked.teacher):
            # Under AdamW these are still far from fitting their data, or their teacher, when a short run ends.
            chosen["optimizer"] = "muon"
        if context.given.get("img_size", earlier.preprocessing.size if earlier else chosen["img_size"]) <= 64:
            # Small images are framed tightly already.
            chosen |= {"crop_scale": 0.7, "crop_pct": 1.0}
        chosen["batch_size"] = 16 if images < 500 else 32 if images < 10_000 else 64 if on_cpu else 256
        budget = (20_000 if warm else 100_000) * (1 if on_cpu else 20)
        chosen["epochs"] = clamp(budget / images, 5 if warm else 10, 30 if warm else 100)
        if blocks := context.dinov2_blocks:
            chosen["img_size"] = clamp(context.median_side(min, 14), 112, 140 if on_cpu else 224)
            if on_cpu:  # A head on its frozen features is hard to beat, so a CPU spends little on trying.
                chosen |= {"freeze_stages": blocks * 2 // 3, "epochs": clamp(3_000 / images, 1, 10)}
        elif context.is_distilled_nano:
            # Its filters are made for objects of about 100 px, and it still has much to learn.
            chosen["img_size"] = clamp(context.median_side(min, 32), 96, context.bundled_size if on_cpu else 224)
            chosen["epochs"] = clamp((32_000 if on_cpu else 400_000) / images, 5, 40)
            # Without RandAugment, a few thousand images are learned by heart in five epochs.
            chosen |= {"optimizer": "muon", "crop_pct": 1.0, "rand_augment": "rand-m7-mstd0.5-inc1"}
        return chosen

    def _resizing(self, usual: str) -> dict[str, Any]:
        """Return the default resizing and crop settings. If the --init model squashed or padded, this run does too."""
        earlier = self.context.earlier.preprocessing.resize if self.context.earlier else None
        resize = self.context.given.get("resize", earlier if earlier in ("squash", "pad") else usual)
        return {"resize": resize} | ({} if resize == "crop" else WHOLE)

    def learning_rate(self, settings: Settings) -> float:
        context, family = self.context, self.context.family
        if settings.optimizer == "sgd":
            rate = 0.01 if settings.starts_trained else 0.07
        elif context.dinov2_blocks:
            rate = 2e-5
        elif context.is_distilled_nano and settings.optimizer == "muon":
            rate = 1.5e-3 if family == "vibid" else 7e-4
        elif settings.starts_trained:
            # Networks with BatchNorm need about three times a transformer's rate.
            rate = 7e-4 if context.is_batch_normed else 2e-4
        elif settings.optimizer == "muon" and family == "mvformer":
            rate = 1e-3
        else:
            rate = _SCRATCH_RATES.get(family, 1.4e-3 if context.is_batch_normed else 5e-4)
        return rate * min(settings.batch_size / 32, 8) ** 0.5


class ClassificationDefaults(ClassifierDefaults):
    """A single-label classifier's defaults, which also allow for rare classes and for images far from square."""

    chosen = ClassifierDefaults.chosen | {"metric", "model_args", "color_jitter"}

    @cached_property
    def _inspection(self) -> str | None:
        """The evidence that the images show parts with small flaws, or None if they do not."""
        evidence, counts = self._evidence, np.bincount(self.context.train.targets)
        if evidence is None or not (alike := evidence.look_alike):
            return None
        if evidence.is_local:
            return f"one small place decides the class, and the images look alike ({alike.evidence})"
        # Real flaws can be too faint for frozen features to find. Max pooling would lose a label that is a position.
        is_mostly_normal = imbalance(counts) >= IMBALANCED and counts.max() > counts.sum() / 2
        if is_mostly_normal and evidence.usual.head().pooling != "layout":
            return f"one class has {counts.max() / counts.sum():.0%} of the images, which look alike ({alike.evidence})"
        return None

    def model(self) -> str:
        arguments = self.context.asked.model_args
        suit_both = arguments.keys() <= {"drop_rate", "global_pool"} and arguments.get("global_pool") != "token"
        if (
            "model" not in self.context.given
            and self.context.given.get("pretrained", True)
            and suit_both
            and self._inspection
        ):
            # MVFormer has no positions to learn a flaw's place by, and finer maps than ViBid's to find it in.
            return "mvformer_nano"
        return super().model()

    def choose(self) -> dict[str, Any]:
        chosen = super().choose()
        if chosen["resize"] == "crop" and "resize" not in self.context.given:
            for warning in crop_warnings(self.context.sizes):
                warn(warning)
        return chosen

    def _usual(self) -> dict[str, Any]:
        context, too_long = self.context, crop_warnings(self.context.sizes)
        is_imbalanced = imbalance(np.bincount(context.train.targets)) >= IMBALANCED
        chosen = super()._usual() | ({"balance": "resample"} if is_imbalanced else {})
        if context.given.get("balance", is_imbalanced):
            chosen["metric"] = "macro_f1"
        chosen |= self._resizing("squash" if self._inspection or (is_imbalanced and too_long) else "crop")
        if not self._inspection:
            return chosen
        explain("inspect", "looking for small flaws in the whole image", self._inspection)
        return chosen | (self._for_inspection() if context.is_distilled_nano else {})

    def _for_inspection(self) -> dict[str, Any]:
        """Return settings that make a model learn small flaws, and not each flawed part's outline or lighting."""
        context, images, on_cpu = self.context, len(self.context.train) + self.context.unlabelled, self.context.on_cpu
        size = context.given.get("img_size", clamp(context.median_side(max, 32), 96, 192 if on_cpu else 384))
        budget = (12_000 if on_cpu else 100_000) * (192 / size) ** 2
        chosen: dict[str, Any] = {"img_size": size, "epochs": clamp(budget / images, 3, 40)}
        if images < 2_000:
            chosen["batch_size"] = 16
        if context.family == "mvformer":
            # A mean would dilute the one position that shows the flaw.
            chosen["model_args"] = {"global_pool": "max"}
        # RandAugment's shifts and turns could move the flaw out of the image.
        return chosen | self._vertical_flips() | {"color_jitter": 0.4, "rand_augment": None}
