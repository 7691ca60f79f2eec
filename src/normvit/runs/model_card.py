"""The README.md of a run's `best/`: what the model is, what it learned from, how, and how well."""

import os
import re
from typing import Any

from normvit.console import printable
from normvit.recipes.settings import MACHINE

_MOST_CLASSES = 100


def model_card(config: dict[str, Any], scores: dict[str, Any], training_images: int) -> str:
    card, settings = config["card"], config["settings"]
    steps, task = card["preprocessing"], card["task"]
    parts = [card["architecture"], *["MVN"] * bool(card["mvn"]), *["BiNorm"] * card["binorm"], card["head"]]
    figures = [(key, f"{value:.4f}") for key, value in scores.items() if isinstance(value, float)]
    per_class = list(scores["per_class"].items())
    columns = list(per_class[0][1])
    class_rows = [(name, *(_number(row[key]) for key in columns)) for name, row in per_class[:_MOST_CLASSES]]
    recipe = [
        # A model travels, and the folders of the machine that trained it should not go along.
        (name, _last_name(value) if name in ("init", "weights", "teacher") else value)
        for name, value in settings.items()
        if name not in MACHINE and value not in (None, {}, [])
    ]
    source = "held out of the same data" if card["holdout"] else "from the data's own split"
    resizing = (
        f"Resize the short side to {int(steps['size'] / steps['crop_pct'])} px and crop the central {steps['size']} px"
        if task == "classification"
        else f"Resize the long side to {steps['size']} px"
        + (f", or the short side to {steps['short_side']} px if that is smaller" if steps["short_side"] else "")
    )
    sections = [
        f"---\nlibrary_name: normvit\ntags:\n- {task}\n---",
        f"# {' + '.join(filter(None, parts))}",
        f"A {task} model with {len(per_class):,} classes, trained with normvit {config['normvit_version']}.",
        '```python\nimport normvit\n\nnormvit.load("this/folder").predict("image.jpg")\n```',
        "## Data",
        f"{_text(_last_name(config['data']))}: {training_images:,} training images, and {scores['count']:,} for "
        f"validation, {source}.",
        "## Score",
        f"On the validation images at epoch {scores['epoch']}, with the {scores['weights']} weights. The epoch was "
        "chosen on these same images, so expect a little less on new ones.",
        _table([("figure", "value"), *figures]),
        _table([("class", *columns), *class_rows]),
        *[f"config.json names all {len(per_class):,} classes."] * (len(per_class) > _MOST_CLASSES),
        "## Input",
        f"Upright RGB. {resizing} ({steps['interpolation']}), scale to 0..1, subtract {tuple(steps['mean'])} and "
        f"divide by {tuple(steps['std'])}.",
        f"## Recipe: {_text(config['recipe'] or 'small data')}",
        _table([("setting", "value"), *recipe]),
    ]
    return "\n\n".join(sections) + "\n"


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
