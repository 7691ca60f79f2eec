"""Encodes and saves pictures."""

import io
from pathlib import Path

from PIL import Image

from normvit_runtime.files import atomic


def encoded(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=90)
    return buffer.getvalue()


def save(image: Image.Image, path: Path) -> str:
    atomic.write_bytes(path, encoded(image, "JPEG" if path.suffix == ".jpg" else "PNG"))
    return str(path)
