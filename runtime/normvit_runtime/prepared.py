"""Reads and resizes images for a model, and keeps count of those that cannot be read."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from PIL import Image

from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError, UnreadableImage


class Prepared(NamedTuple):
    """A resized image with its key and labels, or the error that kept it from being read."""

    key: Any
    inputs: Any
    target: Any
    error: str | None


class PreparedImages:
    """Reads and prepares images by key. Indexing takes a list of keys, so a DataLoader can fetch whole batches."""

    def __init__(self, read: Callable[[Any], tuple[Image.Image, Any]], prepare: Callable[[Image.Image], Any]) -> None:
        self.read, self.prepare = read, prepare

    def __getitem__(self, keys: list[Any]) -> list[Prepared]:
        return [self.one(key) for key in keys]

    def one(self, key: Any) -> Prepared:
        try:
            image, target = self.read(key)
        except UnreadableImage as error:
            return Prepared(key, None, None, str(error))
        return Prepared(key, self.prepare(image), target, None)


class SkippedImages:
    """Warns once of each unreadable image, or raises at the first if `strict`."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.seen: set[str] = set()

    def note(self, errors: Iterable[str]) -> None:
        for error in errors:
            if self.strict:
                raise NormvitError(f"Cannot read {error}. Mend or remove it, or leave out --strict to skip it.")
            if error not in self.seen:
                self.seen.add(error)
                warn(f"skipped {error}", from_any_rank=True)
