"""A frozen `AutoencoderKL` as plain convolutions and four Triton kernels, forward and backward.

Convolutions run in NHWC and without their biases. The kernels do all the rest in few passes over
memory: biases, GroupNorm, SiLU and the residual sums. Importing this package imports Triton.
"""

from dctshield.models.fused.networks import FusedDecoder, FusedEncoder

__all__ = ["FusedDecoder", "FusedEncoder"]
