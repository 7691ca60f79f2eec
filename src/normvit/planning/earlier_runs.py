"""What a new run takes from the runs that it builds on: their head, and the images that must not validate it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from normvit.data.labels.dataset import DataSet
from normvit.data.splits import coco_photos
from normvit.data.splits.hashes import MISSING, file_hashes
from normvit.data.splits.holdout import fingerprint
from normvit.models import bundled
from normvit.recipes.settings import Settings
from normvit.runs import saved_model
from normvit.runs.folder import RunFolder
from normvit.runs.migration import held_out_by
from normvit.tasks import TaskKind
from normvit.weights.files import card_in
from normvit.weights.starts.detector import FromBundledDetector
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError


def named_runs(settings: Settings) -> list[str]:
    """Return the absolute paths of the runs and model folders that --init, --weights and --teacher name.

    The bundled detector is listed by its name, also where it is the default start.
    """
    names = [name for name in (settings.init, settings.weights, settings.teacher) if name]
    paths = (Path(name).expanduser().resolve() for name in names)
    folders = (path.parent if path.name == saved_model.WEIGHTS else path for path in paths)
    runs = [str(folder) for folder in folders if os.path.isfile(folder / "config.json")]
    if FromBundledDetector.is_asked_for(settings) or any(RunFolder(name).is_bundled_detector for name in names):
        runs.append(bundled.DETECTOR.name)
    return runs


def kept_head(kind: TaskKind, asked: Settings, earlier: Card | None) -> dict[str, str]:
    """Return the setting `head` that keeps the head of the --init or --weights model, unless --head is given."""
    task = kind.implementation()
    if asked.head or not task.heads:
        return {}
    card = card_in(asked.weights) if asked.weights else earlier
    return {"head": head} if card and (head := task.head_after(card.head)) else {}


def seen_images(settings: Settings, dataset: DataSet) -> dict[str, np.ndarray]:
    """Return, for each split, a mask of the images whose labels an earlier run has learned."""
    seen = {name: np.zeros(len(split), bool) for name, split in dataset.splits.items()}
    pending, visited = named_runs(settings) if dataset.classes else [], set()
    while pending:
        if (path := pending.pop()) in visited:
            continue
        visited.add(path)
        try:
            if detector := RunFolder(bundled.DETECTOR if path == bundled.DETECTOR.name else path).coco_detector:
                masks: Iterable[tuple[str, np.ndarray]] = (
                    (name, coco_photos.learned_by(detector, split)) for name, split in dataset.splits.items()
                )
            elif (run := RunFolder(path).whole()) and run.manifest.exists():
                config = run.read_config()
                # Release 0.1.0 stored the paths only as they were typed.
                pending += config.earlier_runs or named_runs(config.settings)
                masks = _in_manifest(run, dataset) if config.card.classes else ()
            else:
                masks = _not_held_out(Path(path), dataset)
            for name, mask in masks:
                seen[name] |= mask
        except NormvitError as error:
            warn(f"cannot tell which images {path} was trained on, so they may be among the validation images. {error}")
    return seen


def _in_manifest(run: RunFolder, dataset: DataSet) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each split's name, and a mask of its files that are identical to one of the run's training images."""
    rows = run.read_manifest(dataset.splits.values())
    trained = {row.image_hash for row in rows if row.split == "train"} - {MISSING}
    for name, split in dataset.splits.items():
        yield name, np.fromiter(map(trained.__contains__, file_hashes(split.source, split.files)), bool)


def _not_held_out(folder: Path, dataset: DataSet) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the same for a model without its run. It knows its images only if a split has the very same names."""
    try:
        card = saved_model.read_card(folder)
    except NormvitError:  # Another library's model, or a run that is gone.
        return
    for name, split in dataset.splits.items():
        if card.classes and card.holdout and card.holdout.fingerprint == fingerprint(split):
            yield name, ~held_out_by(card, split)
