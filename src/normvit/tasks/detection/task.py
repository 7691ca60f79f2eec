"""Trains, scores and exports a detector with any `DetectionHead`."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor, nn

from normvit.data.batches.loader import Augmentation
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.objects import Objects
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.saved_model import SavedModel
from normvit.runs.scores import Scores
from normvit.tasks.dense import Dense
from normvit.tasks.detection import report
from normvit.tasks.detection.augmentation import DetectionAugmentation
from normvit.tasks.detection.defaults import USUAL_STEPS
from normvit.tasks.detection.drawing import draw_labels
from normvit.tasks.detection.heads import HEADS, DetectionHead
from normvit.tasks.detection.metrics import Scene, summarize
from normvit.tasks.detection.native import NativeDetectorExporter
from normvit.tasks.detection.thresholds import best_thresholds, scores_at
from normvit.tasks.scenes import some_scenes
from normvit.tasks.task import Objective, ScoredImages
from normvit.weights.class_rows import load_matching
from normvit.weights.teachers import Teacher
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.tasks.detection.pipeline import USUAL_FLOOR, DetectionPipeline
from normvit_runtime.tasks.detection.prediction import RAISE_LIMIT, FoundObjects, xywh

# The factor that takes a new class's random weights to about the size of a trained class's.
_WIDEST_SPREAD = 40


class DetectorLoss(Objective):
    """A detector under its head's loss."""

    def __init__(self, model: nn.Module, head: DetectionHead) -> None:
        super().__init__(model)
        self.head = head

    def forward(self, batch: tuple[list[Tensor], list[dict[str, Tensor]]]) -> Tensor:
        return self.head.loss(self.model, *batch)


class Detection(Dense):
    """The task of finding objects. All that depends on the kind of detector is in `head`."""

    pipeline: DetectionPipeline
    pipeline_type = DetectionPipeline
    exporter_name = "normvit.tasks.detection.export:DetectorExporter"
    native_exporter_type = NativeDetectorExporter
    heads = HEADS
    task_settings = Dense.task_settings | {"max_objects", "mosaic"}

    def __init__(self, card: Card) -> None:
        if card.head not in HEADS:
            raise NormvitError(
                f"This model's head is {card.head}, and this normvit has {', '.join(HEADS)}. Upgrade it."
            )
        self.head = HEADS[card.head](card)
        kinds = ("box", "mask") if self.head.mask_size else ("box",)
        self.metrics = [f"{kind}_ap{threshold}" for kind in kinds for threshold in ("", "50", "75")] + ["f1"]
        super().__init__(card)

    @classmethod
    def head_for(cls, asked: str | None, dataset: DataSet) -> str | None:
        return HEADS[asked or next(iter(HEADS))].name_for(dataset)

    @classmethod
    def head_after(cls, earlier: str | None) -> str | None:
        """Return the first head of the earlier one's family, so that a Faster R-CNN learns masks if it is given any."""
        family = HEADS[earlier].family if earlier in HEADS else None
        return next((name for name, head in HEADS.items() if head.family == family), None)

    @classmethod
    def completed(cls, card: Card, settings: Settings, dataset: DataSet, train: Split, earlier: Card | None) -> Card:
        own = HEADS[str(card.head)].card_fields(settings, dataset, earlier) | {"reduces_jpegs": True}
        return super().completed(card, settings, dataset, train, earlier).model_copy(update=own)

    def assemble(self, body: nn.Module) -> nn.Module:
        return self.head.build(body)

    def spread_class_rows(self, model: nn.Module, earlier: Card, steps: int) -> None:
        if self.card.head == earlier.head == "light":
            # While the rows are alike, nothing teaches trained features to tell the new classes apart, and a short
            # run ends before they have parted. So they start at up to the size of trained rows.
            model.get_parameter("classes.weight").data *= 1 + (_WIDEST_SPREAD - 1) * max(1 - steps / USUAL_STEPS, 0)

    def load_head(self, model: nn.Module, earlier: SavedModel) -> None:
        if self._is_related(earlier.card):
            load_matching(model, self.card.classes, earlier, self.head.class_layers)

    def takes_class_rows(self, earlier: Card) -> bool:
        return self._is_related(earlier) and earlier.head_width == self.card.head_width

    def _is_related(self, earlier: Card) -> bool:
        return earlier.head in HEADS and HEADS[earlier.head].family == self.head.family

    def augmentation(self, settings: Settings) -> Augmentation:
        box_mask_size = self.head.mask_size if self.head.learns_box_masks else None
        return DetectionAugmentation(self.card.preprocessing, settings, bool(self.head.mask_size), box_mask_size)

    def objective(self, model: nn.Module, settings: Settings, teacher: Teacher | None = None) -> Objective:
        return DetectorLoss(model, self.head)

    def outputs(self, model: nn.Module, images: Tensor, min_score: float = USUAL_FLOOR) -> dict[str, Tensor]:
        """Detect the objects in a batch of one image, since each image has its own number of them."""
        (image,) = images
        return {name: value[None] for name, value in self.head.detect(model, image, min_score).items()}

    def compare(self, prediction: FoundObjects, target: Objects) -> Scene:
        truth = [
            {"category_id": label, "bbox": xywh(box), "iscrowd": int(crowd)}
            for box, label, crowd in zip(target.boxes.tolist(), target.labels.tolist(), target.crowd, strict=True)
        ]
        for entry, mask in zip(truth, target.masks or (), strict=False):
            entry["segmentation"] = mask
        # Reaching the limit loses objects only if the image has more labelled ones than the limit.
        cut_at, found = prediction.cut_at, [entry.as_coco(entry.label) for entry in prediction.objects]
        is_crowded = len(truth) > self.head.max_objects and cut_at is not None
        loses_objects = len(truth) > len(found) or (cut_at or 0) >= min(self.pipeline.thresholds)
        return Scene(target.image_id, truth, found, is_crowded and loses_objects)

    def tuned(self, outcomes: Sequence[Scene]) -> Self:
        thresholds = best_thresholds(outcomes, len(self.card.classes), USUAL_FLOOR)
        return type(self)(self.card.model_copy(update={"details": self.card.details | {"thresholds": thresholds}}))

    def summarize(self, outcomes: Sequence[Scene]) -> Scores:
        if cut := sum(scene.is_cut_short for scene in outcomes):
            warn(f"{cut:,} crowded image(s) reached the limit of {self.head.max_objects:,} objects; {RAISE_LIMIT}")
        labelled = all("segmentation" in entry for scene in outcomes for entry in scene.truth)
        ap = summarize(outcomes, self.card.classes, bool(self.head.mask_size) and labelled)
        rates = scores_at(outcomes, self.card.classes, self.pipeline.thresholds)
        per_class = {name: row | rates.per_class[name] for name, row in ap.per_class.items()}
        return Scores(ap.figures | rates.figures, per_class)

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        classes = self.card.classes
        return [*report.sections(scored, classes, self.pipeline.thresholds), some_scenes(scored, classes, draw_labels)]
