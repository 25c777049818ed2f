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
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dctshield import pyramid
from dctshield.jpeg import codec
from dctshield.jpeg.tables import CPU
from dctshield.pixels import resized
from dctshield.tensors import to_tensor

#: The long side at which a larger photo is taken to be seen.
SCREEN = 2048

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
_CONES = torch.tensor(
    [[0.4122, 0.5363, 0.0515], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]]
)
_OPPONENTS = torch.tensor([[0.5, 0.5, 0.0], [1.0, -1.0, 0.0], [-0.5, -0.5, 1.0]])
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
    def of(cls, picture: Tensor, long_side: int, channels: int, share: float = 1.0) -> Eye:
        """For a photo of `long_side` pixels, given at any size as (1 or 3, h, w) from 0 to 255."""
        finest = math.log2(min(long_side, SCREEN) / max(picture.shape[1:]))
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

    def to(self, device: torch.device) -> Eye:
        prices = [price.to(device) for price in self.prices]
        return dataclasses.replace(self, prices=prices, calm=self.calm.to(device))

    def lenient(self, power: float) -> Eye:
        """An eye that forgives more in texture, and no more on a flat area."""
        factors = pyramid.halvings((self.calm / _BUSY).clamp(max=1) ** power, len(self.prices))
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


def visibility(
    source: NDArray[np.uint8], output: NDArray[np.uint8], subject: NDArray[np.bool_] | None = None
) -> float:
    """How much `output` differs from `source` (H, W, 1 or 3) to the eye, at screen size."""
    before, after = (to_tensor(resized(pixels, SCREEN)) for pixels in (source, output))
    share = 1.0 if subject is None else float(subject.mean())
    eye = Eye.of(before, max(source.shape[:2]), len(before), share)
    return float(eye(codec.to_components(after - before)))


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Each pixel's matrix (C, C, h, w) times its vector (C, h, w)."""
    product = matrices[:, 0] * vectors[0]
    for column in range(1, len(vectors)):
        product.addcmul_(matrices[:, column], vectors[column])
    return product


def _prices(picture: Tensor, calm: Tensor, weights: Sequence[float], channels: int) -> Tensor:
    """One band's quadratic forms."""
    basis = codec.colour_matrices(CPU)[1][:, :channels]
    *factors, plain = (w / _UNIT * calm**power for w, power in zip(weights, _MASKING, strict=True))
    prices = (basis.T @ basis / 3)[..., None, None] * plain.square()
    weighted = _responses(picture, basis).mul_(torch.stack(factors) / _on_grey())
    for response in weighted:
        prices.addcmul_(response[:, None], response)
    return prices


@functools.cache
def _on_grey() -> Tensor:
    """(3, 1, 1, 1): each channel's response to the grey level that it sees best on mid-grey."""
    responses = _responses(torch.full((3, 1, 1), 128.0), torch.eye(3))
    return responses.norm(dim=1, keepdim=True) * math.sqrt(3)


def _responses(picture: Tensor, basis: Tensor) -> Tensor:
    """(3, C, h, w): how the opponent channels move with each column of `basis`."""
    encoded = ((picture / 255 + 0.055) / 1.055).clamp_(min=0.09)
    light = encoded**2.4
    cones = torch.tensordot(_CONES, light, 1).add_(_FLARE).pow_(-2 / 3)
    moves = torch.tensordot(_CONES, basis[..., None, None] * (light / encoded)[:, None], 1)
    return torch.tensordot(_OPPONENTS, moves.mul_(cones[:, None]), 1)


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
