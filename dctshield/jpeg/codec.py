"""A differentiable, batched JPEG codec: YCbCr 4:2:0, or one grey component.

Blocks travel as *planes*: a luma tensor (..., 1, rows, columns, 8, 8) and, for colour, a chroma
tensor (..., 2, rows, columns, 8, 8) with half as many rows and columns, rounded up.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dctshield.jpeg.tables import tables

_RED, _BLUE = 0.299, 0.114


@functools.cache
def basis(device: torch.device) -> Tensor:
    """The orthonormal DCT-II: (frequency, position)."""
    steps = torch.arange(8, dtype=torch.float64)
    waves = torch.cos(steps[:, None] * (2 * steps + 1) * math.pi / 16) / 2
    waves[0] /= math.sqrt(2)
    return waves.to(torch.float32).to(device)


@functools.cache
def colour_matrices(device: torch.device) -> tuple[Tensor, Tensor]:
    """RGB to YCbCr, and back."""
    luma = torch.tensor([_RED, 1 - _RED - _BLUE, _BLUE])
    red, _, blue = torch.eye(3)
    forward = torch.stack([luma, (blue - luma) / (2 - 2 * _BLUE), (red - luma) / (2 - 2 * _RED)])
    return forward.to(device), forward.inverse().to(device)


def to_components(colours: Tensor) -> Tensor:
    """Grey or RGB (..., C, H, W) as Y or YCbCr, with no offset."""
    return _mixed(colours, colour_matrices(colours.device)[0])


def to_colours(components: Tensor) -> Tensor:
    """The inverse of `to_components`."""
    return _mixed(components, colour_matrices(components.device)[1])


def transform(images: Tensor) -> list[Tensor]:
    """Planes of unquantized coefficients for images (N, 1 or 3, H, W) from 0 to 255."""
    components = to_components(images - 128)
    if images.shape[1] == 1:
        return [dct(components)]
    chroma = functional.avg_pool2d(_extend(components[:, 1:], 2), 2)
    return [dct(components[:, :1]), dct(chroma)]


def encode(images: Tensor, quality: int) -> list[Tensor]:
    """Planes of levels for images (N, 1 or 3, H, W). Gradients pass straight through rounding."""
    pairs = zip(transform(images), tables(quality, images.device), strict=False)
    return [round_through(plane / table) for plane, table in pairs]


def decode(
    levels: Sequence[Tensor], quality: int, size: tuple[int, int], *, smooth: bool = True
) -> Tensor:
    """Images (N, 1 or 3, H, W) from 0 to 255, unrounded, for `size` as (width, height).

    Chroma is interpolated as libjpeg does it. Without `smooth` each sample is repeated instead, so
    that an encoder that halves chroma again gets the same samples back.
    """
    width, height = size
    pairs = zip(levels, tables(quality, levels[0].device), strict=False)
    luma, *chroma = (_inverse_dct(plane * table).clamp(-128, 127) for plane, table in pairs)
    components = [luma[..., :height, :width]]
    for plane in chroma:
        real = plane[..., : (height + 1) // 2, : (width + 1) // 2]
        # libjpeg's triangle filter is bilinear interpolation between sample centres.
        mode = "bilinear" if smooth else "nearest"
        doubled = functional.interpolate(real, scale_factor=2.0, mode=mode)
        components.append(doubled[..., :height, :width])
    return (to_colours(torch.cat(components, 1)) + 128).clamp(0, 255)


def round_through(values: Tensor) -> Tensor:
    """Round, and let the gradient pass as if nothing had been done."""
    return values.detach().round() + (values - values.detach())


def _mixed(planes: Tensor, matrix: Tensor) -> Tensor:
    return planes if planes.shape[-3] == 1 else (matrix @ planes.flatten(-2)).view(planes.shape)


def _extend(planes: Tensor, multiple: int) -> Tensor:
    height, width = planes.shape[-2:]
    return functional.pad(planes, (0, -width % multiple, 0, -height % multiple), mode="replicate")


def dct(planes: Tensor) -> Tensor:
    """Blocks (N, C, rows, columns, 8, 8) of coefficients, for samples (N, C, H, W)."""
    waves = basis(planes.device)
    return waves @ _extend(planes, 8).unfold(2, 8, 8).unfold(3, 8, 8) @ waves.T


def _inverse_dct(blocks: Tensor) -> Tensor:
    waves = basis(blocks.device)
    return (waves.T @ blocks @ waves).transpose(3, 4).flatten(4, 5).flatten(2, 3)
