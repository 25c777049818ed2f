"""How much a change to a photo shows on a screen. It prices noise, and measures written files.

A change is split into octaves. In each, a pixel's price is a quadratic form of its colour change:
what the eye's three opponent channels make of it at that pixel's colour, less where texture hides
it, plus the plain error, which keeps any colour from being free. The local sums are pooled by a
high power, so that no spot is noisy on behalf of the rest.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dctshield import pyramid
from dctshield.jpeg import codec
from dctshield.picture import SCREEN, Picture
from dctshield.views.resampling import shrunk_to

#: Sensitivity by octave of the screen, from detail of one pixel to that of 32 and more.
_SENSITIVITY = {
    "lightness": (2.2, 4.3, 5.3, 6.2, 7.5, 10.0),
    "red-green": (1.9, 1.9, 1.9, 2.7, 6.0, 10.0),
    "blue-yellow": (0.75, 0.75, 0.95, 1.8, 4.0, 6.0),
    "plain error": (1.3, 1.3, 1.3, 1.45, 2.0, 3.0),
}
#: Texture of this contrast, in grey levels, begins to hide noise.
_MASKING_CONTRAST = 2.5
#: How fast each of the four sensitivities falls with texture.
_MASKING = (0.45, 0.7, 0.7, 0.0)
#: Where `Eye.calm` is below this, a photo is busy. Skin and a grainy sky are above it.
_BUSY = 0.35
#: The octave over whose pixels the eye sums noise.
_POOLING_OCTAVE = 2
#: The weighted error that counts as a visibility of 1.
_UNIT = 7.4

#: Linear sRGB to the three cones' responses, as Oklab has them.
_CONES = ((0.4122, 0.5363, 0.0515), (0.2119, 0.6807, 0.1074), (0.0883, 0.2817, 0.6300))
_OPPONENTS = ((0.5, 0.5, 0.0), (1.0, -1.0, 0.0), (-0.5, -0.5, 1.0))
#: Stray light, as a share of white, which drowns changes in the deepest shadows.
_FLARE = 0.02


@dataclasses.dataclass(frozen=True)
class Eye:
    """The price of changes to one photo. A change is (C, h, w): Y or YCbCr, in grey levels."""

    #: For each band, (C, C, h, w): the quadratic form of each pixel.
    prices: list[Tensor]
    #: (1, h, w): 1 on a flat area, and towards 0 in dense texture.
    calm: Tensor
    #: The band at whose size `local` sums.
    pooling: int
    #: The share of the photo that is its subject. Visibility is that of the subject alone.
    share: float

    @classmethod
    def of(cls, picture: Tensor, finest: float, channels: int, share: float = 1.0) -> Eye:
        """For a photo given as (1 or 3, h, w) from 0 to 255, with pixels of the octave `finest`."""
        octaves = range(len(_SENSITIVITY["lightness"]))
        count = max(1, len(octaves) - round(finest))
        sizes = pyramid.halvings(picture.expand(3, -1, -1), count)
        calm = _calm(sizes[max(0, round(1 - finest))], 2 ** min(0, 1 - finest))
        calm = pyramid.stretched(calm, picture)
        prices = []
        for band, pair in enumerate(zip(sizes, pyramid.halvings(calm, count), strict=True)):
            weights = [np.interp(finest + band, octaves, row) for row in _SENSITIVITY.values()]
            prices.append(_prices(*pair, weights, channels))
        return cls(prices, calm, min(count - 1, max(0, round(_POOLING_OCTAVE - finest))), share)

    def discounted(self, factors: Sequence[tuple[float, float, float]], finest: float) -> Eye:
        """An eye to which changes of Y, Cb and Cr look smaller, by three factors for each octave.

        The last octave's factors hold for all coarser ones. `finest` is as in `of`.
        """
        prices = []
        for band, price in enumerate(self.prices):
            columns = zip(*factors, strict=True)
            here = [np.interp(finest + band, range(len(factors)), column) for column in columns]
            weights = price.new_tensor(here[: len(price)])
            prices.append(price * torch.outer(weights, weights)[..., None, None])
        return dataclasses.replace(self, prices=prices)

    def leniency(self, power: float) -> Tensor:
        """(1, h, w): the factor on each pixel's price under the `lenient` eye."""
        return (self.calm / _BUSY).clamp(max=1) ** power

    def lenient(self, power: float) -> Eye:
        """An eye that forgives more in texture, and no more on a flat area."""
        factors = pyramid.halvings(self.leniency(power), len(self.prices))
        prices = [price * factor for price, factor in zip(self.prices, factors, strict=True)]
        return dataclasses.replace(self, prices=prices)

    def local(self, change: Tensor) -> Tensor:
        """(1, h', w'): the squared visibility around each spot."""
        bands = pyramid.split(change, len(self.prices))
        energies = [
            (times(price, band) * band).sum(0, keepdim=True)
            for price, band in zip(self.prices, bands, strict=True)
        ]
        total = pyramid.joined(energies[self.pooling :])
        finer = None
        for energy in energies[: self.pooling]:
            finer = pyramid.halved(energy if finer is None else finer + energy)
        return total if finer is None else total + finer

    def pooled(self, local: Tensor) -> Tensor:
        """The visibility of a whole change, from its `local`."""
        return (local.square().mean() / self.share) ** 0.25

    def __call__(self, change: Tensor) -> Tensor:
        """The visibility of a change."""
        return self.pooled(self.local(change))


def octave_of(size: tuple[int, int], long_side: int) -> float:
    """The size of a pixel, in octaves of the screen's, when a photo is held at `long_side`.

    It is 0 for a pixel of the screen, and 1 for one that is twice as wide.
    """
    return math.log2(min(max(size), SCREEN) / long_side)


def visibility(source: Picture, output: Tensor) -> float:
    """How much 8-bit planes (1 or 3, H, W) differ from their source to the eye, at screen size."""
    before, after = source.shrunk(SCREEN).float(), shrunk_to(output, SCREEN).float()
    eye = Eye.of(before, 0, len(before), source.share)
    return float(eye(codec.to_components(after - before)))


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Each pixel's matrix (C, C, h, w) times its vector (C, h, w)."""
    product = matrices[:, 0] * vectors[0]
    for column in range(1, len(vectors)):
        product.addcmul_(matrices[:, column], vectors[column])
    return product


def _prices(picture: Tensor, calm: Tensor, weights: Sequence[float], channels: int) -> Tensor:
    """One band's quadratic forms."""
    basis = codec.colour_matrices(picture.device)[1][:, :channels]
    *factors, plain = (w / _UNIT * calm**power for w, power in zip(weights, _MASKING, strict=True))
    prices = (basis.T @ basis / 3)[..., None, None] * plain.square()
    weighted = _responses(picture, basis).mul_(torch.stack(factors) / _on_grey(picture.device))
    for response in weighted:
        prices.addcmul_(response[:, None], response)
    return prices


@functools.cache
def _on_grey(device: torch.device) -> Tensor:
    """(3, 1, 1, 1): each channel's response to the grey level that it sees best on mid-grey."""
    responses = _responses(torch.full((3, 1, 1), 128.0, device=device), torch.eye(3, device=device))
    return responses.norm(dim=1, keepdim=True) * math.sqrt(3)


@functools.cache
def _matrices(device: torch.device) -> list[Tensor]:
    return [torch.tensor(matrix, device=device) for matrix in (_CONES, _OPPONENTS)]


def _responses(picture: Tensor, basis: Tensor) -> Tensor:
    """(3, C, h, w): how the opponent channels move with each column of `basis`."""
    encoded = ((picture / 255 + 0.055) / 1.055).clamp_(min=0.09)
    light, (to_cones, to_opponents) = encoded**2.4, _matrices(picture.device)
    cones = torch.tensordot(to_cones, light, 1).add_(_FLARE).pow_(-2 / 3)
    moves = torch.tensordot(to_cones, basis[..., None, None] * (light / encoded)[:, None], 1)
    return torch.tensordot(to_opponents, moves.mul_(cones[:, None]), 1)


def _calm(picture: Tensor, scale: float) -> Tensor:
    """`Eye.calm`, for a picture that is `scale` times half the screen's size."""

    def around(pixels: float) -> int:
        return 2 * max(1, round(pixels * scale)) + 1

    def blurred(plane: Tensor, size: int) -> Tensor:
        for _ in range(2):
            plane = functional.avg_pool2d(plane, size, 1, size // 2, count_include_pad=False)
        return plane

    grey = codec.to_components(picture)[:1]
    detail = blurred((grey - blurred(grey, around(3))).abs(), around(1)) * 1.25
    # An edge hides nothing in the sky beside it, so the calmest spot nearby decides.
    texture = -functional.max_pool2d(-detail, around(3), 1, around(3) // 2)
    return blurred(1 / (1 + texture / _MASKING_CONTRAST), around(1))
