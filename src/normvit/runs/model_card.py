"""Writes the README.md of a run's `best/` or `teacher/`: the model, its data, its scores and its recipe."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from normvit.recipes.settings import MACHINE
from normvit.runs import saved_model
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit.runs.scores import BestScores, Scores
from normvit_runtime.card import Card
from normvit_runtime.console import printable, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.outputs import LOG, OutputFolder, WriteLog

_NAME, _MAX_CLASSES = "README.md", 100
_OF_TEACHER = {"teacher", "teacher_size", "teacher_images", "resize", "crop_pct", "balance", "val_fraction", "seed"}


def write(run: RunFolder, best: BestScores, training_images: int, resizing: str) -> None:
    """Write the best model's README.md, or README-2.md if the user has edited that.

    Args:
        run: The run.
        best: The model's validation scores.
        training_images: The number of training images.
        resizing: A sentence on how an image is brought to the model's size.
    """
    _write(run.best, _markdown(run.read_config(), best, training_images, resizing))


def write_teacher(run: RunFolder, card: Card, scores: BestScores, training_images: int, resizing: str) -> None:
    """Write the README.md of the run's fitted teacher, which has this card. The other arguments are as for `write`."""
    config = run.read_config().model_copy(update={"card": card, "test": None})
    _write(run.teacher, _markdown(config, scores, training_images, resizing, is_teacher=True))


def _write(place: Path, text: str) -> None:
    folder = OutputFolder(place)
    name = folder.free_name(_NAME)
    if name != _NAME and not (place / name).exists():
        warn(f"{place / _NAME} may have been edited and is left as it is; the current model card is {name}")
    folder.write(name, text.encode())


def adopt(run: RunFolder, training_images: int) -> None:
    """Mark an unedited README.md from format version 1 or 2 as written by normvit, so that it may be replaced."""
    with contextlib.suppress(OSError, ValueError, NormvitError):
        if not (run.best / LOG).exists() and (best := saved_model.read_scores(run.best)):
            start = _markdown(run.read_config(), best, training_images, "").partition("## Input")[0]
            # The wording of the last two sections differs between versions.
            end = r"## Input\n\nUpright RGB\..* divide by \([^()]*\)\.\n\n## Recipe.*\n\n(\|.*\|\n)+"
            if re.fullmatch(re.escape(start) + end, (run.best / _NAME).read_text("utf-8")):
                WriteLog(run.best).add(_NAME, run.best / _NAME)


def _markdown(
    config: RunConfig, best: BestScores, training_images: int, resizing: str, is_teacher: bool = False
) -> str:
    card, scores, steps = config.card, best.scores, config.card.preprocessing
    class_rows = [(name, *map(_number, row.values())) for name, row in scores.per_class.items()]
    settings = config.settings.model_dump(mode="json", include=_OF_TEACHER if is_teacher else None)
    settings["unlabelled"] = ", ".join(map(_base_name, settings.get("unlabelled", []))) or None
    scored = (
        "On the validation images. Only the last layer was fitted, by logistic regression on the training images."
        if is_teacher
        else f"On the validation images at epoch {best.epoch}, with the {best.weights} weights. The epoch was "
        "chosen on these same images, so expect a little less on new ones."
    )
    recipe = [
        # A model gets shared, so leave out the paths of the machine that trained it.
        (name, _base_name(value) if name in ("init", "weights", "teacher") or _is_local(value) else value)
        for name, value in settings.items()
        if name not in MACHINE and value not in (None, {}, []) and (card.holdout or name != "val_fraction")
    ]
    source = "held out of the same data" if card.holdout else "from the data's own split"
    classes = f" with {len(card.classes):,} classes" if card.classes else ""
    call = "predict" if card.classes else "embed"
    scale = ""
    if card.decoding.scale:
        black, white = (f"{value:.10g}" for value in card.decoding.scale)
        scale = f" In a 16-bit or floating-point image, first map {black} to 0 and {white} to 255, and clip."
    sections = [
        f"---\nlibrary_name: normvit\ntags:\n- {card.task}\n---",
        f"# {card.model_name}",
        f"A {card.task} model{classes}, trained with normvit {config.normvit_version}.",
        f'```python\nimport normvit\n\nnormvit.load("this/folder").{call}("image.jpg")\n```',
        "## Data",
        f"{_escaped(_base_name(config.data))}: {training_images:,} training images, and {scores.count:,} for "
        f"validation, {source}.",
        "## Score",
        scored,
        *(f"**Warning:** {_escaped(leak)}." for leak in card.leaks),
        _figures(scores),
        *[_table([("class", *scores.class_columns), *class_rows[:_MAX_CLASSES]])] * bool(class_rows),
        *[f"config.json names all {len(class_rows):,} classes."] * (len(class_rows) > _MAX_CLASSES),
        *(_test_section(Scores.from_dict(config.test)) if config.test else ()),
        "## Input",
        f"Upright RGB.{scale} {resizing} ({steps.interpolation}), scale to 0..1, subtract {steps.mean} and "
        f"divide by {steps.std}.",
        f"## Recipe: {_escaped(config.recipe or 'small data')}",
        _table([("setting", "value"), *recipe]),
    ]
    return "\n\n".join(sections) + "\n"


def _test_section(scores: Scores) -> tuple[str, ...]:
    return "## Test score", f"On {scores.count:,} test images, scored once after training.", _figures(scores)


def _figures(scores: Scores) -> str:
    return _table([("figure", "value"), *((name, f"{value:.4f}") for name, value in scores.figures.items())])


def _is_local(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("local-dir:")


def _base_name(path: str) -> str:
    return os.path.basename(os.path.normpath(path))


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def _table(rows: list[tuple[Any, ...]]) -> str:
    lines = [f"| {' | '.join(_escaped(str(cell)) for cell in row)} |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def _escaped(text: str) -> str:
    """Escape the characters that Markdown or HTML would interpret."""
    return re.sub(r"[\\`*\[\]<>|&!#$~@:\n]|\b_|_\b", lambda match: f"&#{ord(match[0])};", printable(text))
