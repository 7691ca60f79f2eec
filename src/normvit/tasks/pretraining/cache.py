"""Keeps a teacher's outputs on disk, so that it sees each view once however long the training is."""

import io
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from pydantic import BaseModel, ValidationError

from normvit.tasks.pretraining.targets import Targets
from normvit.tasks.pretraining.views import Views
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic
from normvit_runtime.files.content import read_json
from normvit_runtime.files.listing import is_system_file

# Each file is written whole, so a job that is killed loses less than one.
_IMAGES_A_FILE = 256


class Recipe(BaseModel):
    """What the outputs were made from. `images` and `teacher` are digests."""

    images: str
    teacher: str
    teacher_size: int
    view_size: int
    views: int


@dataclass(frozen=True)
class StoredRow:
    """Read when numpy asks for it, so that views which are kept in memory do not each hold a copy of the disk's."""

    path: Path
    row: int

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        # Copied, since a map for each of thousands of files would hold as many descriptors.
        return np.array(np.load(self.path, mmap_mode="r")[self.row], dtype)


def bytes_needed(views: Views, targets: Targets) -> int:
    return 2 * len(views) * targets.layout.length


class TeacherCache:
    """Of `views`, which are those of a whole set."""

    def __init__(self, folder: Path, views: Views, targets: Targets) -> None:
        self.folder, self.views, self.targets = folder, views, targets
        self._files = math.ceil(len(views.images) / _IMAGES_A_FILE)
        self._bytes_a_view = 2 * targets.layout.length

    def claim(self, recipe: Recipe) -> None:
        """Take an empty folder, or one that holds outputs of the same recipe."""
        path = self.folder / "recipe.json"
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
        needed = sum(len(self._views_in(number)) for number in self.missing()) * self._bytes_a_view
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise NormvitError(
                f"The teacher's outputs need {needed / 1e9:.1f} GB more in {self.folder}, which has {free / 1e9:.1f}. "
                "Make room or give --teacher-cache another folder, then run the same command again."
            )

    def missing(self) -> list[int]:
        """The numbers of the files that are absent or cut short."""
        return [number for number in range(self._files) if not self._is_whole(number)]

    def write(self, number: int) -> None:
        buffer = io.BytesIO()
        np.save(buffer, self.targets.of_views(self.views, self._views_in(number)))
        atomic.write_bytes(self._path(number), buffer.getbuffer())
        say(f"teacher  {self._views_in(number).stop:,} of {len(self.views):,} views described")

    def __call__(self, image: int, view: int) -> "StoredRow":
        number, row = divmod(image, _IMAGES_A_FILE)
        return StoredRow(self._path(number), row * self.views.count + view)

    def _is_whole(self, number: int) -> bool:
        path = self._path(number)
        return path.is_file() and path.stat().st_size > len(self._views_in(number)) * self._bytes_a_view

    def _path(self, number: int) -> Path:
        return self.folder / f"{number:06d}.npy"

    def _views_in(self, number: int) -> range:
        size = _IMAGES_A_FILE * self.views.count
        return range(number * size, min((number + 1) * size, len(self.views)))
