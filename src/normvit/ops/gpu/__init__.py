"""The Triton kernels, with the CPU extension's function names. Importing this package imports Triton."""

from normvit.ops.gpu.binorm import binorm_backward, binorm_forward
from normvit.ops.gpu.mvn_backward import mvn_gradient_sums, mvn_input_gradient
from normvit.ops.gpu.mvn_forward import mvn_apply, mvn_moments, mvn_track
from normvit.ops.gpu.star_relu import star_relu_backward, star_relu_forward

__all__ = [
    "binorm_backward",
    "binorm_forward",
    "mvn_apply",
    "mvn_gradient_sums",
    "mvn_input_gradient",
    "mvn_moments",
    "mvn_track",
    "star_relu_backward",
    "star_relu_forward",
]
