"""Runs a model that normvit has exported. This package never imports PyTorch."""

from normvit_runtime.errors import NormvitError
from normvit_runtime.loading import load

__all__ = ["NormvitError", "load"]
