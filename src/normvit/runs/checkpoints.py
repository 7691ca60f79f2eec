"""A run's checkpoints: the newest, and the one before in case the newest is damaged."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from normvit import atomic
from normvit.console import warn
from normvit.errors import NormvitError


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def by_step(self) -> dict[int, Path]:
        matches = ((re.fullmatch(r"step-(\d+)\.pt", path.name), path) for path in self.folder.glob("*.pt"))
        return dict(sorted((int(match[1]), path) for match, path in matches if match))

    def save(self, step: int, state: dict[str, Any]) -> None:
        for stale in self.folder.glob(f".*{atomic.PARTIAL}"):
            stale.unlink()
        buffer = io.BytesIO()
        torch.save(state, buffer)
        atomic.write_bytes(self.folder / f"step-{step:09d}.pt", buffer.getbuffer())
        for path in [path for at, path in self.by_step().items() if at < step][:-1]:
            path.unlink()

    def load(self, set_damaged_aside: bool = False) -> dict[str, Any] | None:
        """The newest checkpoint that is whole, or None if there has never been one."""
        damaged: list[Path] = []
        for path in reversed(self.by_step().values()):
            try:
                state = _read(path)
            except MemoryError:
                raise
            except Exception:  # zipfile and the unpickler raise many kinds.
                damaged.append(path)
                continue
            for skipped in damaged:
                warn(f"{skipped} is damaged; falling back to {path.name}")
                if set_damaged_aside:
                    skipped.replace(skipped.with_suffix(".damaged"))
            return state
        if damaged:
            raise NormvitError(f"Every checkpoint in {self.folder} is damaged. Restore one, or start anew elsewhere.")
        return None


def _read(path: Path) -> dict[str, Any]:
    # torch.load does not check the archive's checksums.
    with zipfile.ZipFile(path) as archive:
        if archive.testzip() is not None:
            raise zipfile.BadZipFile(path)
    return torch.load(path, map_location="cpu", weights_only=True)
