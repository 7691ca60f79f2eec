"""Encodes pictures as JPEG or PNG."""

import io

from PIL import Image


def encoded(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=90)
    return buffer.getvalue()
