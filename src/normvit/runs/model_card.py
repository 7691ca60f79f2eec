"""The README.md of a run's `best/`: what the model is, what it learned from, how, and how well."""

import os
import re
from typing import Any

from normvit.recipes.settings import MACHINE
from normvit.runs.config import RunConfig
from normvit.runs.scores import BestScores
from normvit_runtime.console import printable

_MOST_CLASSES = 100


def model_card(config: RunConfig, best: BestScores, training_images: int, resizing: str) -> str:
    """`resizing` is a sentence on how an image gets to the model's size."""
    card, scores, steps = config.card, best.scores, config.card.preprocessing
    class_rows = [(name, *map(_number, row.values())) for name, row in scores.per_class.items()]
    recipe = [
        # A model travels, and the folders of the machine that trained it should not go along.
        (name, _last_name(value) if name in ("init", "weights", "teacher") or _is_local(value) else value)
        for name, value in config.settings.model_dump(mode="json").items()
        if name not in MACHINE and value not in (None, {}, [])
    ]
    source = "held out of the same data" if card.holdout else "from the data's own split"
    classes = f" with {len(card.classes):,} classes" if card.classes else ""
    call = "predict" if card.classes else "embed"
    sections = [
        f"---\nlibrary_name: normvit\ntags:\n- {card.task}\n---",
        f"# {card.model_name}",
        f"A {card.task} model{classes}, trained with normvit {config.normvit_version}.",
        f'```python\nimport normvit\n\nnormvit.load("this/folder").{call}("image.jpg")\n```',
        "## Data",
        f"{_text(_last_name(config.data))}: {training_images:,} training images, and {scores.count:,} for "
        f"validation, {source}.",
        "## Score",
        f"On the validation images at epoch {best.epoch}, with the {best.weights} weights. The epoch was "
        "chosen on these same images, so expect a little less on new ones.",
        _table([("figure", "value"), *((name, f"{value:.4f}") for name, value in scores.figures.items())]),
        *[_table([("class", *scores.class_columns), *class_rows[:_MOST_CLASSES]])] * bool(class_rows),
        *[f"config.json names all {len(class_rows):,} classes."] * (len(class_rows) > _MOST_CLASSES),
        "## Input",
        f"Upright RGB. {resizing} ({steps.interpolation}), scale to 0..1, subtract {steps.mean} and "
        f"divide by {steps.std}.",
        f"## Recipe: {_text(config.recipe or 'small data')}",
        _table([("setting", "value"), *recipe]),
    ]
    return "\n\n".join(sections) + "\n"


def _is_local(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("local-dir:")


def _last_name(path: str) -> str:
    return os.path.basename(os.path.normpath(path))


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def _table(rows: list[tuple[Any, ...]]) -> str:
    lines = [f"| {' | '.join(_text(str(cell)) for cell in row)} |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def _text(text: str) -> str:
    """Whatever Markdown or HTML would act on, as a character reference."""
    return re.sub(r"[\\`*\[\]<>|&!#$~@:\n]|\b_|_\b", lambda match: f"&#{ord(match[0])};", printable(text))
