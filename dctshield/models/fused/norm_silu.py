"""SiLU(GroupNorm(x + bias)) in three kernels: partial sums, each group's factors, and the result.

An activation is read as `rows` pixels of `C` channels for each image. With `BACK` the same three
kernels give the input's gradient. Statistics are fp32, whatever the activation's type.
"""

# Triton reads `tl.constexpr` from the annotations, so they must not be postponed.

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from dctshield.models.fused.launch import PROGRAMS, require_power_of_two, rows_at_a_time

#: What the backward pass needs: the input, and its factors (N, 4, C) that `finish_kernel` wrote.
Saved = tuple[Tensor, Tensor]


@triton.jit(do_not_specialize=["rows", "per"])
def sums_kernel(
    X: tl.tensor,
    G: tl.tensor,
    COEF: tl.tensor,
    PART: tl.tensor,
    rows: int,
    per: int,
    C: tl.constexpr,
    R: tl.constexpr,
    BACK: tl.constexpr,
) -> None:
    """By channel, over `per` rows: the sums of x and x², or going back those of dz and dz·x."""
    p, n = tl.program_id(0), tl.program_id(1).to(tl.int64)
    c, r = tl.arange(0, C), tl.arange(0, R)
    s0, s1 = tl.zeros((R, C), tl.float32), tl.zeros((R, C), tl.float32)
    if BACK:
        a = tl.load(COEF + n * 4 * C + c)[None, :]
        b = tl.load(COEF + (n * 4 + 1) * C + c)[None, :]
    for offset in range(0, per, R):
        row = p * per + offset + r[:, None]
        at = (n * rows + row) * C + c[None, :]
        x = tl.load(X + at, row < rows, 0.0).to(tl.float32)
        if BACK:
            z = x * a + b
            s = tl.sigmoid(z)
            d = tl.load(G + at, row < rows, 0.0).to(tl.float32) * s * (1 + z * (1 - s))
            s0 += d
            s1 += d * x
        else:
            s0 += x
            s1 += x * x
    out = PART + (n * tl.num_programs(0) + p) * 2 * C + c
    tl.store(out, tl.sum(s0, 0))
    tl.store(out + C, tl.sum(s1, 0))


@triton.jit(do_not_specialize=["rows", "parts"])
def finish_kernel(
    PART: tl.tensor,
    AFFINE: tl.tensor,
    COEF: tl.tensor,
    K: tl.tensor,
    rows: int,
    parts: int,
    eps: float,
    C: tl.constexpr,
    W: tl.constexpr,
    P: tl.constexpr,
    BACK: tl.constexpr,
) -> None:
    """The factors of one group of `W` channels.

    Forward, they give the norm's output z = a·x + b and its normalised input u·x + v. Going back,
    they give dx = a·dz + k1·x + k0.
    """
    n, c, p = tl.program_id(1), tl.program_id(0) * W + tl.arange(0, W), tl.arange(0, P)[:, None]
    at = PART + (n * parts + p) * 2 * C + c[None, :]
    m0 = tl.sum(tl.load(at, p < parts, 0.0), 0) / rows
    m1 = tl.sum(tl.load(at + C, p < parts, 0.0), 0) / rows
    gamma, coef = tl.load(AFFINE + c), COEF + n * 4 * C + c
    if BACK:
        u, v = tl.load(coef + 2 * C), tl.load(coef + 3 * C)
        along_one, along_x = tl.sum(gamma * m0, 0) / W, tl.sum(gamma * (u * m1 + v * m0), 0) / W
        tl.store(K + n * 2 * C + c, -u * (along_one + v * along_x))
        tl.store(K + (n * 2 + 1) * C + c, -u * u * along_x)
    else:
        bias = tl.load(AFFINE + 2 * C + c)
        mean = tl.sum(m0 + bias, 0) / W
        away = m0 + bias - mean
        u = 1 / tl.sqrt(tl.maximum(tl.sum(m1 - m0 * m0 + away * away, 0) / W, 0.0) + eps)
        v = (bias - mean) * u
        tl.store(coef, gamma * u)
        tl.store(coef + C, gamma * v + tl.load(AFFINE + C + c))
        tl.store(coef + 2 * C, u + 0 * v)
        tl.store(coef + 3 * C, v)


@triton.jit(do_not_specialize=["rows"])
def apply_kernel(
    X: tl.tensor,
    G: tl.tensor,
    SKIP: tl.tensor,
    COEF: tl.tensor,
    K: tl.tensor,
    OUT: tl.tensor,
    rows: int,
    C: tl.constexpr,
    R: tl.constexpr,
    BACK: tl.constexpr,
    ADD: tl.constexpr,
) -> None:
    """SiLU(z), or going back dx. With `ADD`, the gradient of a skip connection is added to dx."""
    n, c = tl.program_id(1).to(tl.int64), tl.arange(0, C)[None, :]
    row = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    at = (n * rows + row) * C + c
    x, a = tl.load(X + at, row < rows, 0.0).to(tl.float32), tl.load(COEF + n * 4 * C + c)
    z = x * a + tl.load(COEF + (n * 4 + 1) * C + c)
    s = tl.sigmoid(z)
    if BACK:
        d = tl.load(G + at, row < rows, 0.0).to(tl.float32) * s * (1 + z * (1 - s))
        y = a * d + tl.load(K + (n * 2 + 1) * C + c) * x + tl.load(K + n * 2 * C + c)
        if ADD:
            y += tl.load(SKIP + at, row < rows, 0.0).to(tl.float32)
    else:
        y = z * s
    tl.store(OUT + at, y, row < rows)


class NormSilu:
    """Launches the kernels for one GroupNorm. `bias` is what the layer before it left out."""

    def __init__(self, norm: nn.GroupNorm, bias: Tensor | None = None) -> None:
        require_power_of_two(norm.num_channels)
        bias = torch.zeros_like(norm.bias) if bias is None else bias
        self._affine = torch.stack([norm.weight, norm.bias, bias]).float()
        self._groups, self._eps = norm.num_groups, norm.eps

    def forward(self, x: Tensor) -> tuple[Tensor, Saved]:
        """For a channels-last activation (N, C, H, W)."""
        factors = x.new_empty((len(x), 4, x.shape[1]), dtype=torch.float32)
        return self._run(x, x, None, factors, torch.empty_like(x), False), (x, factors)

    def backward(self, gradient: Tensor, saved: Saved, skip: Tensor | None = None) -> Tensor:
        """The input's gradient, plus `skip`. It is written over `gradient`."""
        return self._run(saved[0], gradient, skip, saved[1], gradient, True)

    def _run(
        self, x: Tensor, g: Tensor, skip: Tensor | None, factors: Tensor, out: Tensor, back: bool
    ) -> Tensor:
        n, c, height, width = x.shape
        rows, groups = height * width, self._groups
        r = rows_at_a_time(rows, c)
        per = r * -(-rows // (r * max(1, PROGRAMS // n)))
        parts = -(-rows // per)
        part, k = factors.new_empty((n, parts, 2, c)), factors.new_empty((n, 2, c))
        sums_kernel[parts, n](x, g, factors, part, rows, per, c, r, back, num_warps=8)
        finish_kernel[groups, n](
            part, self._affine, factors, k, rows, parts, self._eps, c, c // groups, PROGRAMS, back
        )
        apply_kernel[-(-rows // r), n](
            x, g, x if skip is None else skip, factors, k, out, rows, c, r, back, skip is not None
        )
        return out
