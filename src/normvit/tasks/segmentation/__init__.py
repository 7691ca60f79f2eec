"""Semantic segmentation: each pixel has one class."""

from normvit.data.labels.masks import MaskSplit
from normvit.tasks.kind import TaskKind
from normvit.tasks.segmentation.defaults import SegmentationDefaults
from normvit_runtime.drawing.masks import with_mask

KIND = TaskKind("segmentation", MaskSplit, f"{__name__}.task:Segmentation", SegmentationDefaults, "pixels", with_mask)
