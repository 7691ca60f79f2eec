"""Locates, reads and writes the files of a run folder."""

import contextlib
import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from normvit.data.labels.dataset import Split
from normvit.data.splits import coco_photos, manifest
from normvit.models import bundled
from normvit.runs import lock, saved_model
from normvit.runs.checkpoints import Checkpoints
from normvit.runs.config import RunConfig
from normvit.runs.migration import migrated_rows
from normvit.runs.saved_model import SavedModel
from normvit_runtime.card import parse_card
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic
from normvit_runtime.files.content import read_bytes, read_json
from normvit_runtime.files.listing import is_system_file
from normvit_runtime.version import json_sha256, parse_document, with_checksum


class RunFolder:
    """A run folder, which need not exist yet. The path may also be a model folder, such as a copy of `best/`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._as_given = Path(path).expanduser(), os.fspath(path)
        self.config = self.path / "config.json"
        self.manifest = self.path / "data.jsonl.gz"
        self.metrics = self.path / "metrics.jsonl"
        self.best = self.path / "best"
        self.teacher = self.path / "teacher"
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @property
    def is_bundled_detector(self) -> bool:
        """Whether this is the name `coco`, with no run, model or file of that name here. It may be a data folder."""
        return self._as_given == bundled.DETECTOR.name and not (os.path.exists(self.config) or self.path.is_file())

    @property
    def coco_detector(self) -> Path | None:
        """The folder of the bundled detector or of a copy of it, if this names one. It lists the photos it learned."""
        folder = bundled.DETECTOR if self.is_bundled_detector else self.path
        return folder if os.path.isfile(folder / coco_photos.FILE) and not self.manifest.exists() else None

    def read_config(self) -> RunConfig:
        return parse_document(RunConfig, read_json(self.config), self.config)

    def write_config(self, config: RunConfig) -> None:
        atomic.write_json(self.config, with_checksum(config.model_dump(mode="json")))

    def create(self, config: RunConfig, manifest_content: bytes) -> None:
        """Write a new run's list of images (its manifest), and then its config."""
        atomic.write_bytes(self.manifest, manifest_content)
        self.write_config(config.model_copy(update={"manifest_sha256": hashlib.sha256(manifest_content).hexdigest()}))

    def read_manifest(self, splits: Iterable[Split]) -> list[manifest.Row]:
        """Return the run's list of images, or raise if it is damaged. Upgrading an older list reads `splits`."""
        content = read_bytes(self.manifest)
        try:
            rows = manifest.decode(content)
            if not rows or self.read_config().manifest_sha256 not in (None, hashlib.sha256(content).hexdigest()):
                raise ValueError("it is not the one that this run wrote")
            return migrated_rows(rows, self.path, splits)
        except (OSError, EOFError, ValueError, TypeError, zlib.error) as error:
            raise NormvitError(
                f"{self.manifest} is damaged ({error}). Restore it. Without it the run cannot resume, but a copy of "
                f"{self.best} still works as a model."
            ) from error

    def whole(self) -> "RunFolder | None":
        """Return the run folder that this path is, or whose `best/` or `teacher/` it is, or None for a lone model."""
        if not (self.path / saved_model.WEIGHTS).exists():
            return self
        parent = RunFolder(self.path.resolve().parent)
        return parent if self.path.resolve() in (parent.best, parent.teacher) and parent.manifest.exists() else None

    def data(self) -> str:
        """Return the path of the run's data, or raise if it is unknown or gone."""
        run = self.whole()
        if run is None or self.is_bundled_detector:
            raise NormvitError(f"{self.path} is one model, and does not say where its data is. Give --data.")
        if not os.path.exists(place := run.read_config().data):
            raise NormvitError(f"The run's data is no longer at {place}. Give --data.")
        return place

    def existing_config(self) -> RunConfig | None:
        """Return the config of the run in this folder, or None if it is new or empty. Raise if it holds other files."""
        if not os.path.lexists(self.path):
            return None
        if not self.path.is_dir():
            raise NormvitError(f"{self.path} is a file. Give --out a new or empty folder.")
        if self.config.exists():
            try:
                return self.read_config()
            except NormvitError as error:
                raise NormvitError(
                    f"{self.path} holds no run that can resume, so choose another --out. {error}"
                ) from None
        # A job that was killed inside `create` leaves its lock and its manifest.
        leftover = self.manifest if (self.path / lock.NAME).exists() else None
        if any(not is_system_file(path.name) and path != leftover for path in self.path.iterdir()):
            raise NormvitError(f"{self.path} is not empty and is not a run. Give --out a new or empty folder.")
        return None

    def update_config(self, **changes: Any) -> None:
        self.write_config(self.read_config().model_copy(update=changes))

    def has_best(self) -> bool:
        return (self.best / saved_model.WEIGHTS).exists()

    def write_metrics(self, history: list[dict[str, Any]]) -> None:
        """Write metrics.jsonl, a line per epoch. It is replaced whole, so that a resumed run repeats no line."""
        atomic.write_bytes(self.metrics, "".join(f"{json.dumps(row)}\n" for row in history).encode())

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return a row for each epoch. Raise if the file is damaged, or has changed since the run finished."""
        if not self.metrics.exists():
            return []
        with contextlib.suppress(ValueError):
            rows, config = [json.loads(line) for line in read_bytes(self.metrics).splitlines()], self.read_config()
            is_unchanged = not config.finished or config.metrics_sha256 in (None, json_sha256(rows))
            if is_unchanged and all(isinstance(row, dict) and {"epoch", "step"} <= row.keys() for row in rows):
                return rows
        raise NormvitError(f"{self.metrics} is damaged. Run its train command again to restore it, or delete it.")

    def mark_finished(self) -> None:
        self.update_config(finished=True, metrics_sha256=json_sha256(self.read_metrics()))

    def open_model(self, last: bool = False) -> SavedModel:
        """Return the best model, or with `last` the model in the newest checkpoint."""
        if self.path.name == "teacher" and not self.path.exists() and RunFolder(self.path.parent).manifest.exists():
            raise NormvitError(f"The run {self.path.parent} has no teacher. Give the run itself, or train a new one.")
        if self.is_bundled_detector:
            return RunFolder(bundled.DETECTOR).open_model(last)
        if not self.path.is_dir():
            fault = "is not a folder" if self.path.exists() else "does not exist"
            raise NormvitError(f"{self.path} {fault}. Give the folder that `normvit train` wrote, its --out.")
        if (self.path / saved_model.WEIGHTS).exists():
            if last:
                raise NormvitError(f"{self.path} is one model, with no last checkpoint. Give the whole run folder.")
            return saved_model.load(self.path)
        if not last and self.has_best():
            return saved_model.load(self.best)
        if not self.config.exists():
            raise NormvitError(f"{self.path} is not a run: it has no config.json. Give a folder that `train` wrote.")
        card, state = parse_card(read_json(self.config), self.config), self.checkpoints.load()
        if state is None and self.has_best():
            raise NormvitError(f"{self.path} has no checkpoint left. Leave out --last to use its best model.")
        if state is None:
            raise NormvitError(f"{self.path} holds no weights. Run its train command again.")
        if not last:
            warn(f"{self.path} has no best model; using its checkpoint from step {state['step']}")
        card = card.model_copy(update={"details": card.details | state["record"].get("details", {})})
        return SavedModel(card, state["weights"], self.checkpoints.folder)
