"""Sources that forward to others: one folder of a source, and archives shown as folders."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import IO

from normvit.data.sources.names import join
from normvit.data.sources.protocol import ImageSource


class _Forwarding(ImageSource):
    """Passes each call to the source that `locate` picks."""

    @abstractmethod
    def locate(self, name: str) -> tuple[ImageSource, str]: ...

    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        source, inner = self.locate(folder)
        return source.listing(inner)

    def all_folders(self, folder: str) -> Collection[str]:
        source, inner = self.locate(folder)
        return source.all_folders(inner)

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

    def read_each(self, folder: str, suffix: str, limit: int) -> Iterator[tuple[str, bytes]]:
        source, inner = self.locate(folder)
        return source.read_each(inner, suffix, limit)


class Subfolder(_Forwarding):
    """A view of one folder of a source. `root` remains that of the whole source."""

    def __init__(self, source: ImageSource, folder: str) -> None:
        self.source, self.folder, self.root, self.notes = source, folder, source.root, source.notes

    def locate(self, name: str) -> tuple[ImageSource, str]:
        return self.source.locate(join(self.folder, name))


class Mounted(_Forwarding):
    """Loose files in which archives appear as folders. `mounts` maps each such folder to its archive."""

    def __init__(self, loose: ImageSource, mounts: Mapping[str, ImageSource]) -> None:
        self.loose, self.mounts, self.root = loose, mounts, loose.root
        self.notes = [note for source in mounts.values() for note in source.notes]
        self._mounted_in: dict[str, list[str]] = {}
        for folder in mounts:
            parent, _, name = folder.rpartition("/")
            self._mounted_in.setdefault(parent, []).append(name)

    def locate(self, name: str) -> tuple[ImageSource, str]:
        end = len(name)
        while end > 0:
            if source := self.mounts.get(name[:end]):
                return source.locate(name[end + 1 :])
            end = name.rfind("/", 0, end)
        return self.loose, name

    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        folders, files = super().listing(folder)
        if not (mounted := set(self._mounted_in.get(folder, ()))):
            return folders, files
        archives = {self.mounts[join(folder, name)].root.name for name in mounted}
        return sorted({*folders, *mounted}), [name for name in files if name not in archives]
