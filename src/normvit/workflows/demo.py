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
from normvit_runtime.files.outputs import FOLDER_MARK, mark_folder

SETTINGS: dict[str, Any] = {
    "model": "mvformer_nano",
    "model_args": {"stem_stride": 2},
    "img_size": 16,
    "epochs": 10,
    "lr": 1.4e-3,
    "hflip": 0.0,
}


def write_digits(folder: Path) -> None:
    """Write class folders of 8 x 8 PNGs, with every fifth image in val. Files that are there already are kept."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for label in range(10):
        for number, pixels in enumerate(digits.images[digits.target == label]):
            path = folder / ("train" if number % 5 else "val") / str(label) / f"{number:03d}.png"
            if not path.exists() or not path.stat().st_size:
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray((pixels * 255 / 16).round().astype(np.uint8)).save(path)


def demo(out: str | os.PathLike[str]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Train and write a report. Return the validation scores, and a prediction for one image of each digit."""
    folder = Path(out).expanduser()
    data, run = folder / "digits", folder / "run"
    is_empty = not folder.exists() or (folder.is_dir() and all(map(is_system_file, os.listdir(folder))))
    if not is_empty and not any((folder / mark).exists() for mark in (FOLDER_MARK, ".normvit-demo")):
        raise NormvitError(f"{folder} is not empty. Give --out a new or empty folder.")
    mark_folder(folder)
    try:
        write_digits(data)
    except OSError as error:
        raise NormvitError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    train(data, run, **SETTINGS)
    report(run)
    return evaluate(run, data), load(run).predict([data / "val" / str(label) / "000.png" for label in range(10)])
