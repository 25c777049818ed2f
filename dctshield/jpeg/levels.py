"""Whole photos to levels and back, a band at a time so that floats never exist for all of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dctshield.jpeg import codec
from dctshield.jpeg.tables import tables
from dctshield.tensors import bands, bands_of, rounded


def levels_of(
    planes: Tensor, quality: int, change: Callable[[slice], Sequence[Tensor]] = lambda rows: ()
) -> list[Tensor]:
    """α: int16 levels (components, rows, columns, 8, 8), for 8-bit planes (1 or 3, H, W).

    `change` gives coefficients to add to those of a band of rows, before they are rounded.
    """
    found = []
    for rows in bands_of(planes):
        coefficients = codec.transform(planes[None, :, rows].float())
        for plane, extra in zip(coefficients, change(rows), strict=False):
            plane.add_(extra)
        pairs = zip(coefficients, tables(quality, planes.device), strict=False)
        found.append([(plane[0] / table).round_().to(torch.int16) for plane, table in pairs])
    return [_codable(torch.cat(parts, 1)) for parts in zip(*found, strict=True)]


def planes_of(
    levels: Sequence[Tensor], quality: int, size: tuple[int, int], *, smooth: bool = True
) -> Tensor:
    """8-bit planes (1 or 3, H, W), for levels that need not be whole. See `codec.decode`."""
    width, height = size
    planes = levels[0].new_empty((sum(map(len, levels)), height, width), dtype=torch.uint8)
    for rows in bands(height, width, planes.device):
        # Chroma is interpolated across block rows, so each band is decoded with its neighbours.
        start, stop = max(0, rows.start - 16), min(height, rows.stop + 16)
        sides = zip(levels, (8, 16), strict=False)
        near = [plane[None, :, start // side : -(-stop // side)] for plane, side in sides]
        band = codec.decode(near, quality, (width, stop - start), smooth=smooth)[0]
        planes[:, rows] = rounded(band[:, rows.start - start : rows.stop - start])
    return planes


def recompressed(planes: Tensor, quality: int) -> Tensor:
    """8-bit planes (1 or 3, H, W) after they have been saved as a JPEG and read again."""
    return planes_of(levels_of(planes, quality), quality, (planes.shape[2], planes.shape[1]))


def moved(levels: Tensor, delta: Tensor) -> Tensor:
    """α + δ, kept within what baseline JPEG can code."""
    return _codable(levels + delta)


def _codable(levels: Tensor) -> Tensor:
    means = levels[..., 0, 0].clamp(-1024, 1023)
    levels.clamp_(-1023, 1023)[..., 0, 0] = means
    return levels
