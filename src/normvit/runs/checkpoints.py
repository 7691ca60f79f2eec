"""Saves and loads a run's checkpoints. The two newest are kept, in case one is damaged."""

import contextlib
import io
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic, checksum


class Checkpoints:
    """The step-N.pt files in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def by_step(self) -> dict[int, Path]:
        """Return each checkpoint's path by its step, oldest first."""
        matches = ((re.fullmatch(r"step-(\d+)\.pt", path.name), path) for path in self.folder.glob("*.pt"))
        return dict(sorted((int(match[1]), path) for match, path in matches if match))

    def save(self, step: int, state: dict[str, Any]) -> None:
        """Write a checkpoint with a checksum, and delete all earlier ones but the newest."""
        for stale in self.folder.glob(f".*{atomic.PARTIAL}"):
            stale.unlink()
        buffer = io.BytesIO()
        torch.save(state, buffer)
        # The archive's own checksums leave out its directory, where one changed bit can make torch skip a tensor.
        with zipfile.ZipFile(buffer, "a") as archive:
            archive.comment = checksum.BLANK.encode()
        atomic.write_bytes(self.folder / f"step-{step:09d}.pt", checksum.sealed(buffer.getvalue()))
        for path in [path for at, path in self.by_step().items() if at < step][:-1]:
            # Windows deletes no file that a reader has open. The next save tries again.
            with contextlib.suppress(PermissionError):
                path.unlink()

    def ends_at(self, step: int) -> bool:
        """Return whether the newest checkpoint is of this step and undamaged."""
        paths = self.by_step()
        try:
            return max(paths) == step and bool(_read(paths[step]))
        except Exception:  # zipfile and the unpickler raise many kinds.
            return False

    def load(self, set_damaged_aside: bool = False) -> dict[str, Any] | None:
        """Return the newest undamaged checkpoint, or None if there are no checkpoints."""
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
    content = path.read_bytes()
    # torch.load skips the zip file's own CRCs, and a checkpoint without our checksum has nothing else.
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not checksum.is_intact(content) or archive.testzip() is not None:
            raise zipfile.BadZipFile(path)
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
