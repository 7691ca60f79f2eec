"""The light detector: one stage, no anchors, and masks from prototypes."""

from normvit.tasks.detection.heads.light.head import LightHead

__all__ = ["LightHead"]
