"""Makes a finished stage the bundled detector: python scripts/coco/bundle.py RUN DATA SIZE...

DATA is the folder that prepare.py wrote. Its `choice` photos pick one of the image sizes, and the thresholds. The
`score` photos pick nothing.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from normvit.data.batches.cache import Reader
from normvit.data.splits import coco_photos
from normvit.engine.backend import TorchBackend
from normvit.engine.scoring import Scored, score
from normvit.engine.world import World
from normvit.models import bundled
from normvit.planning import evaluation
from normvit.runs import saved_model
from normvit.runs.folder import RunFolder
from normvit.runs.scores import BestScores
from normvit.tasks import task_for
from normvit_runtime.card import Card
from normvit_runtime.prepared import SkippedImages
from normvit_runtime.tasks.prediction import MIN_SCORE

_CPU = torch.device("cpu")


def main(run: RunFolder, data: Path, sizes: list[int]) -> None:
    card, state = run.read_config().card, run.checkpoints.load()
    assert state is not None
    own = {name.removeprefix("model."): x for name, x in state["ema"].items() if name.startswith("model.")}
    # Vectors are few, and a variance can be too large for float16.
    weights = {name: x.half() if x.dim() > 1 else x for name, x in own.items()}
    cards = (
        card.model_copy(update={"preprocessing": card.preprocessing.model_copy(update={"size": size})})
        for size in sizes
    )
    tuned = [_scored(each, weights, data / "choice", tune=True) for each in cards]
    chosen = max(tuned, key=lambda scored: scored.scores.figures["box_ap"]).card
    # The backbone no longer has the weights that its tag names.
    chosen = chosen.model_copy(
        update={"architecture": card.architecture.partition(".")[0], "has_masks": True, "reduces_jpegs": True}
    )
    # A class that is barely learned has its best F1 at a score where nearly all that is found is wrong.
    chosen.details["thresholds"] = [max(threshold, MIN_SCORE) for threshold in chosen.details["thresholds"]]
    scores = _scored(chosen, weights, data / "score", tune=False).scores
    saved_model.save(bundled.DETECTOR, chosen, weights, BestScores(len(state["record"]["history"]), "ema", scores))
    photos = sorted((data / "pretraining" / "train").iterdir())
    rows = [[int(photo.stem), *coco_photos.mean_colour(Image.open(photo)).round()] for photo in photos]
    np.save(bundled.DETECTOR / coco_photos.FILE, np.array(rows, np.int32))


def _scored(card: Card, weights: dict[str, Tensor], data: Path, tune: bool) -> Scored:
    """Score the boxes alone, which do not depend on the mask layers, and print the result."""
    task = task_for(card.model_copy(update={"has_masks": False}))
    model = task.build_model().eval()
    model.load_state_dict({name: x for name, x in weights.items() if not name.startswith("masks.")})
    images = Reader(evaluation.open_for(task, data).with_classes(card.classes, "val"), None)
    scored = score(TorchBackend(task, model, _CPU), task, images, World(_CPU), 1, 0, SkippedImages(True), tune=tune)
    assert scored is not None
    print(f"{data.name} at {card.preprocessing.size} px: {scored.scores.figures}")
    print(f"  person: {scored.scores.per_class['person']}")
    return scored


if __name__ == "__main__":
    main(RunFolder(sys.argv[1]), Path(sys.argv[2]), [int(size) for size in sys.argv[3:]])
