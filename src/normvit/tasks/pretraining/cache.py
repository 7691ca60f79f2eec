"""Caches a teacher's outputs on disk, so that the teacher runs once on each crop however long the training is."""

import hashlib
import io
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from pydantic import BaseModel, ValidationError

from normvit.tasks.pretraining.targets import TeacherOutputs
from normvit.tasks.pretraining.views import Views
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic
from normvit_runtime.files.content import read_json
from normvit_runtime.files.listing import is_system_file
from normvit_runtime.files.outputs import mark_folder

# Each file is written whole, so a job that is killed loses less than one.
_IMAGES_PER_FILE = 256


class Recipe(BaseModel):
    """The inputs that a teacher's cached outputs were computed from. `images` and `teacher` are hashes."""

    images: str
    teacher: str
    teacher_size: int
    view_size: int
    views: int


@dataclass(frozen=True)
class StoredRow:
    """One row of a .npy file, read only when numpy asks for it, so that cached samples stay small."""

    path: Path
    row: int

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        # Copied, since a map for each of thousands of files would hold as many descriptors.
        return np.array(np.load(self.path, mmap_mode="r")[self.row], dtype)


def bytes_needed(views: Views, targets: TeacherOutputs) -> int:
    """Return the size on disk of the teacher's outputs for these crops, in float16."""
    return 2 * len(views) * targets.layout.length


class TeacherCache:
    """A folder of numbered .npy files with the teacher's output for every crop. Each file ends with a checksum."""

    def __init__(self, folder: Path, views: Views, targets: TeacherOutputs, recipe: Recipe) -> None:
        self.folder, self.views, self.targets, self.recipe = folder, views, targets, recipe
        self.recipe_file = folder / "recipe.json"
        self._files = math.ceil(len(views.images) / _IMAGES_PER_FILE)
        self._bytes_per_view = 2 * targets.layout.length

    def claim(self) -> list[int]:
        """Check that the cache is empty or was made from the same inputs. Return the numbers of the files to write."""
        path, recipe = self.recipe_file, self.recipe
        remedy = "It is left as it is. Give --teacher-cache another folder, or delete this one."
        if path.exists():
            try:
                stored = Recipe.model_validate(read_json(path))
            except ValidationError:
                raise NormvitError(f"{self.folder} is not a cache of a teacher's outputs. {remedy}") from None
            if changed := [name.replace("_", " ") for name, value in recipe if value != getattr(stored, name)]:
                raise NormvitError(f"The cache in {self.folder} differs in its {' and '.join(changed)}. {remedy}")
        elif self.folder.is_file() or any(not is_system_file(file.name) for file in self.folder.glob("*")):
            raise NormvitError(f"{self.folder} is not empty, and is not a cache of a teacher's outputs. {remedy}")
        else:
            atomic.write_json(path, recipe.model_dump())
            mark_folder(self.folder)
        missing = self.missing()
        needed = sum(len(self._views_in(number)) for number in missing) * self._bytes_per_view
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise NormvitError(
                f"The teacher's outputs need {needed / 1e9:.1f} GB more in {self.folder}, which has {free / 1e9:.1f}. "
                "Make room or give --teacher-cache another folder, then run the same command again."
            )
        return missing

    def missing(self) -> list[int]:
        """Return the numbers of the files that are absent or fail their checksum."""
        return [number for number in range(self._files) if not self._is_intact(number)]

    def write(self, number: int) -> None:
        """Run the teacher on the crops that belong in the cache file of this number, and write that file."""
        buffer = io.BytesIO()
        np.save(buffer, self.targets.of_views(self.views, self._views_in(number)))
        buffer.write(self._checksum(number, buffer.getvalue()))
        atomic.write_bytes(self._path(number), buffer.getbuffer())
        say(f"teacher  {self._views_in(number).stop:,} of {len(self.views):,} views done")

    def __call__(self, image: int, view: int) -> "StoredRow":
        number, row = divmod(image, _IMAGES_PER_FILE)
        return StoredRow(self._path(number), row * self.views.count + view)

    def pooled(self) -> np.ndarray:
        """Return the teacher's pooled features of every crop."""
        files = (np.load(self._path(number), mmap_mode="r") for number in range(self._files))
        return np.concatenate([np.array(rows[:, : self.targets.layout.pooled_width], np.float32) for rows in files])

    def _is_intact(self, number: int) -> bool:
        try:
            content = self._path(number).read_bytes()
        except OSError:
            return False
        return content[-32:] == self._checksum(number, content[:-32])

    def _checksum(self, number: int, content: bytes) -> bytes:
        """Hash a cache file with its number and the cache's inputs, so that a file from elsewhere fails too."""
        return hashlib.sha256(f"{self.recipe.model_dump_json()}{number}".encode() + content).digest()

    def _path(self, number: int) -> Path:
        return self.folder / f"{number:06d}.npy"

    def _views_in(self, number: int) -> range:
        size = _IMAGES_PER_FILE * self.views.count
        return range(number * size, min((number + 1) * size, len(self.views)))
