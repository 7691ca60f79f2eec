"""ONNX files: making them, checking them, shrinking them and running them. Needs normvit's onnx extra."""

import importlib.util

from normvit_runtime.errors import NormvitError


def require(*packages: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise NormvitError(f"ONNX files need normvit's onnx extra. Install it, or: pip install {' '.join(missing)}")
