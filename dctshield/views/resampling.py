"""Pillow's crops and resizes in torch, as one matrix for each axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from dctshield.pixels import fitted
from dctshield.tensors import rounded
from dctshield.views.view import Span

#: The outputs in one product. A short run skips most of a matrix's zeros, and a long one takes few
#: kernels.
_CPU_RUN, _GPU_RUN = 48, 512


def _cubic(x: Tensor) -> Tensor:
    x = x.abs()
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


#: Pillow's filters: half the width, and the shape within it.
_FILTERS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "box": (0.5, torch.ones_like),
    "bilinear": (1, lambda x: 1 - x.abs()),
    "hamming": (1, lambda x: torch.sinc(x) * (0.54 + 0.46 * torch.cos(math.pi * x))),
    "bicubic": (2, _cubic),
    "lanczos": (3, lambda x: torch.sinc(x) * torch.sinc(x / 3)),
}


def resampling(span: Span, name: str, extent: int, samples: int, device: torch.device) -> Tensor:
    """The matrix to a span's pixels, from `samples` that cover the photo's `extent` pixels."""
    support, shape = _FILTERS[name]
    scale = samples / extent
    width = max(1, span.shrink * scale)
    taps = math.ceil(support * width)
    outputs = torch.arange(span.first, span.last, device=device)[:, None]
    centres = (span.start + (outputs + 0.5) * span.shrink) * scale
    inputs = centres.long() + torch.arange(-taps, taps + 1, device=device)
    offsets = (inputs + 0.5 - centres) / width
    kept = (inputs >= math.floor(span.start * scale)) & (inputs < min(samples, span.stop * scale))
    weights = shape(offsets) * (kept & (offsets > -support) & (offsets <= support))
    matrix = weights.new_zeros(len(weights), samples)
    return matrix.scatter_add_(1, inputs.clamp(0, samples - 1), weights / weights.sum(1, True))


def resampled(planes: Tensor, axis: int, span: Span, name: str, extent: int) -> Tensor:
    """Planes (C, H, W) resampled down (`axis` 1) or across (2), as `resampling` describes.

    8-bit planes are rounded again, as Pillow does after each axis. Floats stay floats.
    """
    samples = planes.shape[axis]
    if samples == extent and span.shrink == 1:
        return planes.narrow(axis, span.start + span.first, span.last - span.first)
    parts = []
    for first, matrix in _runs(span, name, extent, samples, planes.device):
        near = planes.narrow(axis, first, matrix.shape[1]).float()
        part = matrix @ near if axis == 1 else near @ matrix.T
        parts.append(part if planes.is_floating_point() else rounded(part))
    return torch.cat(parts, axis)


def resized(planes: Tensor, size: tuple[int, int]) -> Tensor:
    """Planes (C, H, W) at another (width, height), by Lanczos's filter."""
    for axis, length in zip((2, 1), size, strict=True):
        extent = planes.shape[axis]
        planes = resampled(planes, axis, Span.whole(0, extent, length), "lanczos", extent)
    return planes


def shrunk_to(planes: Tensor, long_side: int) -> Tensor:
    """Planes (C, H, W) with their long side brought down to `long_side`, if it is longer."""
    return resized(planes, fitted((planes.shape[2], planes.shape[1]), long_side))


@functools.lru_cache(64)
def _runs(
    span: Span, name: str, extent: int, samples: int, device: torch.device
) -> list[tuple[int, Tensor]]:
    """A matrix in runs of rows, each cut to the inputs that it reads, with the first of those."""
    scale, run = samples / extent, _CPU_RUN if device.type == "cpu" else _GPU_RUN
    reach = math.ceil(_FILTERS[name][0] * max(1, span.shrink * scale)) + 1
    runs = []
    for first in range(span.first, span.last, run):
        part = span._replace(first=first, last=min(span.last, first + run))
        start, stop = max(0, int(part.seen[0] * scale) - reach), int(part.seen[1] * scale) + reach
        runs.append((start, resampling(part, name, extent, samples, device)[:, start:stop].clone()))
    return runs
