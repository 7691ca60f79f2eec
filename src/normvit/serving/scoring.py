"""Scores a loaded model, from a run or an exported file, on labelled images."""

from normvit.data.batches.cache import Reader
from normvit.data.labels.dataset import Split
from normvit.engine import machine
from normvit.engine.scoring import Scored, score
from normvit.engine.world import World
from normvit.tasks import task_for
from normvit_runtime.predictor import Predictor
from normvit_runtime.prepared import SkippedImages


def score_predictor(
    predictor: Predictor,
    images: Split,
    world: World,
    batch_size: int | None = None,
    workers: int | None = None,
    strict: bool = False,
) -> Scored:
    """Return the model's scores on labelled images.

    Args:
        predictor: The model.
        images: Labelled with the indices of the model's classes.
        world: The ranks that share the work.
        batch_size: Images at once.
        workers: Loader processes for each rank.
        strict: Raise at an unreadable image.
    """
    task, pipeline = task_for(predictor.card), predictor.pipeline
    workers = machine.default_workers(world.device) if workers is None else workers
    with machine.explaining_memory("Lower --batch-size."):
        read, size = Reader(images, pipeline.min_side), batch_size or pipeline.batch_size
        scored = score(predictor.backend, task, read, world, size, workers, SkippedImages(strict))
    assert scored is not None
    return scored
