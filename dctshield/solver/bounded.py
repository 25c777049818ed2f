"""The paper's δ: each of the photo's levels moves by at most ε."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from dctshield import devices
from dctshield.jpeg import codec
from dctshield.jpeg.levels import levels_of, moved
from dctshield.jpeg.tables import tables
from dctshield.picture import Picture
from dctshield.presets import Recipe
from dctshield.solver.delta import BLOCK_SIDES, Rendered, free_blocks
from dctshield.solver.rounds import Round
from dctshield.views.view import View


class BoundedDelta:
    """A `Delta` on the planes of levels. It is seen only at the photo's own size."""

    def __init__(self, picture: Picture, recipe: Recipe) -> None:
        self._recipe, self._planes = recipe, picture.planes
        self._alphas = levels_of(picture.planes, recipe.quality)
        self._free = free_blocks(picture, recipe.channels)[: len(self._alphas)]
        self.values = [torch.zeros_like(alpha, dtype=torch.float32) for alpha in self._alphas]

    def begin(self, schedule: Round) -> None:
        self._round = schedule
        self.gradients = [torch.zeros_like(delta) for delta in self.values]
        self._momenta = [delta.new_zeros(()) for delta in self.values]

    def source(self, view: View) -> Tensor:
        down, across = view.down, view.across
        return self._planes[:, down.first : down.last, across.first : across.last].float()

    def render(self, view: View) -> Rendered:
        # Chroma is interpolated across blocks, so a tile is decoded with its neighbours.
        (top, bottom), (left, right) = (
            (max(0, span.first // 16 * 16 - 16), min(extent, span.last + 16))
            for span, extent in zip((view.down, view.across), self._planes.shape[1:], strict=True)
        )
        parts = [
            np.s_[:, top // side : -(-bottom // side), left // side : -(-right // side)]
            for side in BLOCK_SIDES[: len(self.values)]
        ]
        # Each part is a leaf, so that a tile costs nothing for the rest of the photo.
        levels = [
            (alpha[part] + delta[part]).requires_grad_()
            for alpha, delta, part in zip(self._alphas, self.values, parts, strict=True)
        ]
        size, (height, width) = (right - left, bottom - top), view.shape
        image = codec.decode([plane[None] for plane in levels], self._recipe.quality, size)[0]
        image = image.narrow(1, view.down.first - top, height)
        image = image.narrow(2, view.across.first - left, width)

        def backward(image_gradient: Tensor) -> None:
            found = torch.autograd.grad(image, levels, image_gradient)
            for total, part, gradient in zip(self.gradients, parts, found, strict=True):
                total[part] += gradient

        return image, backward

    def step(self, index: int) -> None:
        progress, bound = index / self._round.steps, self._recipe.epsilon
        for plane, (delta, gradient) in enumerate(zip(self.values, self.gradients, strict=True)):
            if self._recipe.rule == "paper":
                direction, pace = gradient, 1 - progress
            else:
                normalised = gradient / (gradient.abs().mean() + 1e-30)
                direction = self._momenta[plane] = 0.5 * self._momenta[plane] + normalised
                pace = 0.05 + 0.95 * (1 + math.cos(math.pi * progress)) / 2
            delta.sub_(direction.sign(), alpha=self._round.step_size * pace)
            delta.clamp_(-bound, bound).mul_(self._free[plane])

    def end(self) -> None:
        del self.gradients, self._momenta

    def levels(self, strength: float) -> list[Tensor]:
        deltas = [d.round().to(torch.int16) if self._recipe.whole else d for d in self.values]
        if strength < 1:
            # Whole levels cannot shrink, so those with the largest steps are left out instead.
            device = self._planes.device
            steps, generator = tables(self._recipe.quality, device), devices.seeded(device, 0)
            draws = (torch.rand(d.shape, device=device, generator=generator) for d in deltas)
            deltas = [
                delta * (draw < (strength * steps.max() / table) ** 4)
                for delta, draw, table in zip(deltas, draws, steps, strict=False)
            ]
        return [moved(alpha, delta) for alpha, delta in zip(self._alphas, deltas, strict=True)]
