"""Square pieces of photos to train on, cut and recoloured at random."""

from __future__ import annotations

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dctshield.pixels import Pixels
from dctshield.tensors import to_tensor

#: A photo counts as large from this many times a piece's side.
_LARGE = 1.6


class Pieces:
    """Draws pieces of `side` pixels from photos (H, W, 1 or 3), which stay on the host."""

    def __init__(self, photos: Sequence[Pixels], side: int, device: torch.device) -> None:
        self._side, self._device = side, device
        groups = ([p for p in photos if self._is_large(p) == large] for large in (True, False))
        #: Large and small photos are drawn equally often.
        self._groups = [group for group in groups if group]

    def draw(self, count: int, rng: random.Random, generator: torch.Generator) -> Tensor:
        """(count, 3, side, side), in whole numbers from 0 to 255."""
        pieces = torch.stack([self._cut(rng) for _ in range(count)])

        def factors(channels: int, spread: float) -> Tensor:
            noise = torch.randn(count, channels, 1, 1, device=self._device, generator=generator)
            return (noise * spread).exp()

        grey = pieces.mean(1, keepdim=True)
        coloured = torch.rand(count, 1, 1, 1, device=self._device, generator=generator) > 0.04
        pieces = grey + (pieces - grey) * factors(1, 0.25) * coloured
        pieces = (pieces / 255).clamp(1e-4, 1) ** factors(1, 0.15) * 255 * factors(3, 0.04)
        return pieces.clamp(0, 255).round()

    def _is_large(self, photo: Pixels) -> bool:
        return max(photo.shape[:2]) > _LARGE * self._side

    def _cut(self, rng: random.Random) -> Tensor:
        """Of a large photo near the field's scale, or most of a small one."""
        photo = rng.choice(rng.choice(self._groups))
        shortest = min(photo.shape[:2])
        if self._is_large(photo):
            size = min(shortest, round(self._side * rng.uniform(0.9, 1.9)))
        else:
            size = round(shortest * rng.uniform(0.7, 1))
        top, left = (rng.randint(0, extent - size) for extent in photo.shape[:2])
        window = to_tensor(photo[top : top + size, left : left + size], self._device)[None]
        shape = self._side, self._side
        piece = functional.interpolate(window, shape, mode="bicubic", antialias=True)[0]
        piece = piece.flip(2) if rng.random() < 0.5 else piece
        piece = piece.rot90(rng.choice((1, 3)), (1, 2)) if rng.random() < 0.15 else piece
        return piece.expand(3, -1, -1)
