"""Reads the images in a Parquet file, as the Hugging Face Hub stores them."""

import io
import os
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, Any

from normvit.data.sources.archive import MAX_MEMBERS, Archive
from normvit.data.sources.names import Names
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image

MAX_ROW_GROUP_BYTES = 4 << 30
# Reading one image reads its whole row group, so each process caches the latest groups.
_CACHE_BYTES = 512 << 20
_cache: OrderedDict[tuple[Any, ...], Any] = OrderedDict()
_lock = threading.Lock()
# A loader's worker that was forked while a thread held the lock would wait for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Parquet(Archive):
    """A Parquet file whose image cells appear as files named COLUMN/ROW-NAME."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            with _opened(path) as file:
                self.metadata, self.schema = file.metadata, file.schema_arrow
                groups = [self.metadata.row_group(index) for index in range(self.metadata.num_row_groups)]
                if self.metadata.num_rows > MAX_MEMBERS or any(g.total_byte_size > MAX_ROW_GROUP_BYTES for g in groups):
                    raise NormvitError(
                        f"{path} is over the limit of {MAX_MEMBERS // 10**6} million rows, or of "
                        f"{MAX_ROW_GROUP_BYTES >> 30} GiB a row group. Write it in smaller parts."
                    )
                self._starts = list(accumulate((group.num_rows for group in groups), initial=0))
                self.image_columns = [field.name for field in self.schema if _holds_images(field.type)]
                # Each row's file name, which is the same in every image column.
                self.rows = Names(self._row_names(file))
        except OSError as error:
            raise NormvitError(f"{path}: {error}. Fetch it again.") from None
        status = os.stat(path)
        self._identity = os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        columns = enumerate(self.image_columns)
        super().__init__(path, ((f"{c}/{name}", (0, i, row)) for i, c in columns for row, name in enumerate(self.rows)))

    def _row_names(self, file: Any) -> Iterator[str]:
        """Yield a file name for each row: its number, and then its image's stored name."""
        if not self.image_columns:
            return
        first, count = self.schema.field(self.image_columns[0]), self.metadata.num_rows
        paths = [None] * count
        if first.type.num_fields and first.type.get_field_index("path") >= 0:
            paths = file.read([f"{first.name}.path"], use_threads=False).flatten().column(0).to_pylist()
        for row, path in enumerate(paths):
            name = str(path or "").replace("\\", "/").rpartition("/")[2]
            # The decoder goes by content, so any image suffix will do for a row without one.
            yield f"{row:0{len(str(count))}}-{name if is_image(name) else f'{name}.png'}"

    def records(self, columns: list[str]) -> Iterator[dict[str, Any]]:
        """Yield each row's values in these columns."""
        try:
            with _opened(self.root, self.metadata) as file:
                for batch in file.iter_batches(4096, columns=columns, use_threads=False):
                    yield from batch.to_pylist()
        except OSError as error:
            raise NormvitError(f"{self.root}: {error}. Fetch it again.") from None

    def is_file(self, name: str) -> bool:
        return self.position(name) is not None

    def size(self, name: str) -> int | None:
        try:
            return len(self._content(name))
        except OSError:
            return None

    def open(self, name: str) -> IO[bytes]:
        return io.BytesIO(self._content(name))

    def _content(self, name: str) -> bytes:
        """Return an image's bytes, reading its row group unless that is cached."""
        _, column, row = self.place(name)
        group = bisect_right(self._starts, row) - 1
        key = self._identity, column, group
        with _lock:
            if key not in _cache:
                with _opened(self.root, self.metadata) as file:
                    _cache[key] = file.read_row_group(group, [self.image_columns[column]], use_threads=False).column(0)
                total = sum(cells.nbytes for cells in _cache.values())
                while total > _CACHE_BYTES and len(_cache) > 1:
                    total -= _cache.popitem(last=False)[1].nbytes
            _cache.move_to_end(key)
            cell = _cache[key][row - self._starts[group]].as_py()
        if (content := cell["bytes"] if isinstance(cell, dict) else cell) is None:
            raise OSError("the row holds no image bytes")
        return content


@contextmanager
def _opened(path: str | os.PathLike[str], metadata: Any = None) -> Iterator[Any]:
    """Open a Parquet file, turning Arrow's errors into OSError."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise NormvitError(f"Reading {path} needs pyarrow: pip install 'normvit[parquet]'") from None
    try:
        with pyarrow.parquet.ParquetFile(path, metadata=metadata, pre_buffer=False) as file:
            yield file
    except pyarrow.ArrowException as error:
        raise OSError(f"it is damaged, or not a Parquet file ({error})") from None


def _holds_images(kind: Any) -> bool:
    """Return whether an Arrow type is bytes, or the Hub's struct of bytes and path."""
    if str(kind).startswith("struct") and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return str(kind) in ("binary", "large_binary", "binary_view")
