"""The MVFormer and ViBid models. Importing this package registers them with timm."""

from normvit.models.mvformer import MVFormer
from normvit.models.vibid import ViBid

__all__ = ["MVFormer", "ViBid"]
