"""Laplacian pyramids of planes (C, H, W): each band holds one octave of detail."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor
from torch.nn import functional


def halved(planes: Tensor) -> Tensor:
    """Smoothed by (1, 3, 3, 1) along each axis, at half the size, rounded up."""
    height, width = planes.shape[-2:]
    padded = functional.pad(planes, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
    rows = (padded[:, :-3:2] + padded[:, 3::2]).add_(padded[:, 1:-2:2] + padded[:, 2:-1:2], alpha=3)
    sums = (rows[..., :-3:2] + rows[..., 3::2]).add_(rows[..., 1:-2:2] + rows[..., 2:-1:2], alpha=3)
    return sums.div_(64)


def stretched(planes: Tensor, like: Tensor) -> Tensor:
    """Interpolated to the height and width of `like`."""
    return functional.interpolate(planes[None], like.shape[-2:], mode="bilinear")[0]


def halvings(planes: Tensor, count: int) -> list[Tensor]:
    """`planes` and its halves: `count` sizes in all."""
    found = [planes]
    while len(found) < count:
        found.append(halved(found[-1]))
    return found


def split(planes: Tensor, count: int) -> list[Tensor]:
    """`count` bands, the finest first. The last holds all that is coarser."""
    sizes = halvings(planes, count)
    return [*(fine - stretched(coarse, fine) for fine, coarse in pairwise(sizes)), sizes[-1]]


def joined(bands: Sequence[Tensor]) -> Tensor:
    """The inverse of `split`."""
    total = bands[-1]
    for band in bands[-2::-1]:
        total = band + stretched(total, band)
    return total
