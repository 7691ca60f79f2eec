"""The pipeline of each task that can be exported. A new task adds a line here."""

from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError
from normvit_runtime.tasks.classification.pipeline import ClassificationPipeline
from normvit_runtime.tasks.detection.pipeline import DetectionPipeline
from normvit_runtime.tasks.multilabel.pipeline import MultilabelPipeline
from normvit_runtime.tasks.pipeline import Pipeline
from normvit_runtime.tasks.segmentation.pipeline import SegmentationPipeline

PIPELINES: dict[str, type[Pipeline]] = {
    "classification": ClassificationPipeline,
    "multilabel": MultilabelPipeline,
    "detection": DetectionPipeline,
    "segmentation": SegmentationPipeline,
}


def pipeline_for(card: Card) -> Pipeline:
    """Return the preprocessing and postprocessing pipeline for a model's task."""
    if card.task not in PIPELINES:
        raise NormvitError(f"This model is for {card.task}, and this runtime runs {', '.join(PIPELINES)}. Upgrade it.")
    return PIPELINES[card.task](card)
