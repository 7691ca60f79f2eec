"""Writes each epoch's metrics for TensorBoard, when it is installed."""

import importlib.util
from pathlib import Path
from typing import Any

from normvit_runtime.console import warn


def log_epoch(folder: Path, row: dict[str, Any]) -> None:
    if importlib.util.find_spec("tensorboard") is None:
        return
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    values = [
        Summary.Value(tag=key, simple_value=value) for key, value in row.items() if isinstance(value, int | float)
    ]
    event = Event(wall_time=row["time"], step=row["step"], summary=Summary(value=values))
    # A file an epoch: an epoch that is run again after a kill replaces its own, and no writer thread outlives a fork.
    try:
        folder.mkdir(exist_ok=True)
        with (folder / f"events.out.tfevents.{row['step']:09d}").open("wb") as file:
            RecordWriter(file).write(event.SerializeToString())
    except OSError as error:
        warn(f"cannot write to {folder}: {error.strerror}")
