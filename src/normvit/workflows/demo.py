"""Trains, evaluates and predicts on scikit-learn's digits, offline."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from normvit.workflows.evaluate import evaluate
from normvit.workflows.predict import load
from normvit.workflows.report import report
from normvit.workflows.train import train
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_system_file

SETTINGS: dict[str, Any] = {
    "model": "mvformer_nano",
    "model_args": {"stem_stride": 2},
    "img_size": 16,
    "epochs": 10,
    "lr": 1.4e-3,
    "hflip": 0.0,
}


def write_digits(folder: Path) -> None:
    """Class folders of 8 x 8 PNGs, with every fifth image of each digit in val."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for label in range(10):
        for number, pixels in enumerate(digits.images[digits.target == label]):
            path = folder / ("train" if number % 5 else "val") / str(label) / f"{number:03d}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((pixels * 255 / 16).round().astype(np.uint8)).save(path)


def demo(out: str | os.PathLike[str]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The held-out figures, and a prediction for one held-out image of each digit. The run gets a report."""
    folder = Path(out).expanduser()
    data, run, marker = folder / "digits", folder / "run", folder / ".normvit-demo"
    try:
        if folder.exists() and not marker.exists() and not all(is_system_file(path.name) for path in folder.iterdir()):
            raise NormvitError(f"{folder} is not empty. Give --out a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        marker.touch()
        write_digits(data)
    except OSError as error:
        raise NormvitError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    train(data, run, **SETTINGS)
    report(run)
    return evaluate(run, data), load(run).predict([data / "val" / str(label) / "000.png" for label in range(10)])
