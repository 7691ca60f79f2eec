"""The detection heads. A new one is a module or a package here, and an entry in HEADS."""

from normvit.tasks.detection.heads.head import DetectionHead
from normvit.tasks.detection.heads.light import LightHead
from normvit.tasks.detection.heads.rcnn import FasterRCNN, MaskRCNN
from normvit.tasks.detection.heads.retinanet import RetinaNet

# By the name that --head takes. The first is the default.
HEADS: dict[str, type[DetectionHead]] = {head.name: head for head in (LightHead, MaskRCNN, FasterRCNN, RetinaNet)}

__all__ = ["HEADS", "DetectionHead"]
