"""Whole photos to levels and back, a band at a time so that floats never exist for all of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dctshield.jpeg import codec
from dctshield.jpeg.tables import tables
from dctshield.tensors import to_tensor

_BAND_PIXELS = 2**20


def _band_height(width: int) -> int:
    return 16 * max(4, _BAND_PIXELS // width // 16)


def levels_of(
    pixels: NDArray[np.uint8],
    quality: int,
    change: Callable[[int, int], Sequence[Tensor]] = lambda top, bottom: (),
) -> list[Tensor]:
    """α: int16 planes (components, rows, columns, 8, 8) for pixels (H, W, 1 or 3).

    `change` gives coefficients to add to the planes of the rows `top:bottom`, before rounding.
    """
    step = _band_height(pixels.shape[1])
    bands = []
    for top in range(0, len(pixels), step):
        band = to_tensor(pixels[top : top + step])
        planes = codec.transform(band[None])
        for plane, extra in zip(planes, change(top, top + band.shape[1]), strict=False):
            plane.add_(extra)
        pairs = zip(planes, tables(quality), strict=False)
        bands.append([(plane[0] / table).round().to(torch.int16) for plane, table in pairs])
    return [_codable(torch.cat(parts, 1)) for parts in zip(*bands, strict=True)]


def pixels_of(levels: Sequence[Tensor], quality: int, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Pixels (H, W, 1 or 3) for planes of levels, which need not be whole."""
    width, height = size
    pixels = np.empty((height, width, sum(map(len, levels))), np.uint8)
    step = _band_height(width)
    for top in range(0, height, step):
        # Chroma is interpolated across block rows, so each band is decoded with its neighbours.
        start, stop = max(0, top - 16), min(height, top + step + 16)
        sides = zip(levels, (8, 16), strict=False)
        rows = [plane[None, :, start // side : -(-stop // side)] for plane, side in sides]
        band = codec.decode(rows, quality, (width, stop - start))[0, :, top - start :][:, :step]
        pixels[top : top + step] = band.round().permute(1, 2, 0).numpy()
    return pixels


def moved(levels: Tensor, delta: Tensor) -> Tensor:
    """α + δ, kept within what baseline JPEG can code."""
    return _codable(levels + delta)


def _codable(levels: Tensor) -> Tensor:
    means = levels[..., 0, 0].clamp(-1024, 1023)
    levels.clamp_(-1023, 1023)[..., 0, 0] = means
    return levels
