"""Sources made of other sources."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from normvit.data.sources.names import join
from normvit.data.sources.protocol import ImageSource


class _Routed(ImageSource):
    @abstractmethod
    def locate(self, name: str) -> tuple[ImageSource, str]: ...

    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        source, inner = self.locate(folder)
        return source.listing(inner)

    def size(self, name: str) -> int | None:
        source, inner = self.locate(name)
        return source.size(inner)

    def is_file(self, name: str) -> bool:
        source, inner = self.locate(name)
        return source.is_file(inner)

    def open(self, name: str) -> IO[bytes]:
        source, inner = self.locate(name)
        return source.open(inner)

    def path(self, name: str) -> str:
        source, inner = self.locate(name)
        return source.path(inner)

    def stamp(self, name: str, sample: bool = True) -> str:
        source, inner = self.locate(name)
        return source.stamp(inner, sample)

    def read_each(self, folder: str, suffix: str, limit: int) -> Iterator[tuple[str, bytes]]:
        source, inner = self.locate(folder)
        return source.read_each(inner, suffix, limit)


class Subfolder(_Routed):
    """One folder of a source. `root` stays the path that opens it again."""

    def __init__(self, source: ImageSource, folder: str) -> None:
        self.source, self.folder, self.root = source, folder, source.root

    def locate(self, name: str) -> tuple[ImageSource, str]:
        return self.source.locate(join(self.folder, name))


class Mounted(_Routed):
    """Loose files, among which archives appear as folders. `mounts` are by the folder that each stands as."""

    def __init__(self, loose: ImageSource, mounts: Mapping[str, ImageSource]) -> None:
        self.loose, self.mounts, self.root = loose, mounts, Path(loose.root)
        self._within: dict[str, list[str]] = {}
        for folder in mounts:
            parent, _, name = folder.rpartition("/")
            self._within.setdefault(parent, []).append(name)

    def locate(self, name: str) -> tuple[ImageSource, str]:
        end = len(name)
        while end > 0:
            if source := self.mounts.get(name[:end]):
                return source.locate(name[end + 1 :])
            end = name.rfind("/", 0, end)
        return self.loose, name

    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        folders, files = super().listing(folder)
        if not (mounted := set(self._within.get(folder, ()))):
            return folders, files
        archives = {self.mounts[join(folder, name)].root.name for name in mounted}
        return sorted({*folders, *mounted}), [name for name in files if name not in archives]
