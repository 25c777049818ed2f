"""The end of a residual block in one kernel: x + skip + bias, written over x."""

# Triton reads `tl.constexpr` from the annotations, so they must not be postponed.

import triton
import triton.language as tl
from torch import Tensor

from dctshield.models.fused.launch import rows_at_a_time


@triton.jit(do_not_specialize=["rows"])
def add_kernel(
    X: tl.tensor, SKIP: tl.tensor, BIAS: tl.tensor, rows: int, C: tl.constexpr, R: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * R + tl.arange(0, R)[:, None]
    c = tl.arange(0, C)[None, :]
    y = tl.load(X + row * C + c, row < rows, 0.0).to(tl.float32)
    y += tl.load(SKIP + row * C + c, row < rows, 0.0)
    tl.store(X + row * C + c, y + tl.load(BIAS + c), row < rows)


def add_residual(x: Tensor, skip: Tensor, bias: Tensor) -> Tensor:
    """For channels-last activations (N, C, H, W) and an fp32 bias (C)."""
    channels = x.shape[1]
    rows = x.numel() // channels
    at_a_time = rows_at_a_time(rows, channels)
    add_kernel[(-(-rows // at_a_time),)](x, skip, bias, rows, channels, at_a_time)
    return x
