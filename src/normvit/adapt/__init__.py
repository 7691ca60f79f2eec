"""Puts MVN, MVTM or BiNorm into models that are already trained."""

from normvit.adapt.convformer import fade_remainder, from_convformer
from normvit.adapt.norms import calibrate
from normvit.adapt.surgery import retrofit

__all__ = ["calibrate", "fade_remainder", "from_convformer", "retrofit"]
