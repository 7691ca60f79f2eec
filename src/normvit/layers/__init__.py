"""The layers of the MVFormer and ViBid papers, as modules that any model can use."""

from normvit.layers.binorm import BiNormAttention
from normvit.layers.mvn import MultiViewNorm, MultiViewNorm2d
from normvit.layers.mvtm import MultiViewTokenMixer
from normvit.layers.star_relu import StarReLU

__all__ = ["BiNormAttention", "MultiViewNorm", "MultiViewNorm2d", "MultiViewTokenMixer", "StarReLU"]
