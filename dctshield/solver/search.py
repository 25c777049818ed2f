"""One photo's search for δ."""

from __future__ import annotations

import hashlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dctshield.errors import PhotoError
from dctshield.jpeg.levels import levels_of, moved
from dctshield.photos.photo import Photo
from dctshield.presets import Recipe
from dctshield.solver.budget import budgets, mask_cells
from dctshield.solver.rules import RULES
from dctshield.views.draw import Views
from dctshield.views.render import regions, render
from dctshield.views.view import View

#: What a little more noise must gain in the loss, for each share of the allowance, once all of it
#: is spent. It is about what a typical photo gains there.
_PRICE_OF_ALLOWANCE = 0.1


@dataclass(frozen=True)
class Round:
    """A run of steps with one schedule."""

    steps: int
    step_size: float
    #: Multiplies the photo's allowance of distortion.
    allowance: float = 1.0


@dataclass(frozen=True)
class Pass:
    """A view, or a tile of one, that is due at the encoder."""

    search: Search
    view: View
    #: Its weight in the step's loss.
    share: float
    seed: int


class Search:
    """A photo's δ, with its own budget, views, step count and random generator.

    It is built on the CPU by any thread. From `begin` to `end` it belongs to the solver's thread,
    and nothing in between waits for the device.
    """

    def __init__(self, photo: Photo, recipe: Recipe, edit_range: tuple[int, int]) -> None:
        self.recipe = recipe
        self.levels = levels_of(photo.pixels, recipe.quality)
        seed = int.from_bytes(hashlib.sha256(self.levels[0].contiguous().numpy().data).digest()[:8])
        self.views = Views(recipe.views, photo.size, edit_range, seed)
        self.subject = subject_of(photo)
        self.cells = None if self.subject is None else mask_cells(self.subject)
        self.budgets = budgets(photo.pixels, self.cells, recipe, self.views)
        self.deltas = [
            torch.zeros(*plane.shape[:3], *budget.table.shape)
            for plane, budget in zip(self.levels, self.budgets, strict=True)
        ]
        self.steps = 0
        self.seconds = 0.0

    def begin(self, schedule: Round, device: torch.device) -> None:
        """Move to the device for a round of steps."""
        self._round, self._first_step = schedule, self.steps
        self.deltas = [delta.to(device) for delta in self.deltas]
        self._budgets = [budget.to(device) for budget in self.budgets]
        self._alphas = [
            plane[..., : delta.shape[-1], : delta.shape[-1]].to(device)
            for plane, delta in zip(self.levels, self.deltas, strict=True)
        ]
        self._cells = None if self.cells is None else self.cells.to(device)
        self._rules = [RULES[self.recipe.rule](budget) for budget in self._budgets]
        self.gradients = [torch.zeros_like(delta) for delta in self.deltas]
        self._checksum = torch.zeros((), device=device)

    @property
    def planned(self) -> int:
        """What `steps` will be when this round is over."""
        return self._first_step + self._round.steps

    def passes(self, tile: int) -> list[Pass]:
        """Start a step, or start it again: the same step always draws the same views."""
        for gradient in self.gradients:
            gradient.zero_()
        rng = random.Random(self.views.seed + self.steps)
        due = []
        for view in self.views.draw(self.steps, rng):
            tiles = [t for t in view.tiles(tile, rng) if self._shows_subject(t)]
            due += [Pass(self, t, 1 / len(tiles), rng.getrandbits(32)) for t in tiles]
        return due

    def render(self, view: View) -> tuple[Tensor, Callable[[Tensor], None]]:
        """The view (3, H, W) of α + δ, and a function that carries its gradient back to δ."""
        parts = regions(view, self.deltas)
        # Each part is a leaf, so that a tile costs nothing for the rest of the photo.
        levels = [
            (alpha[part] + delta[part]).requires_grad_()
            for alpha, delta, part in zip(self._alphas, self.deltas, parts, strict=True)
        ]
        image = render(view, levels, parts, self.recipe.quality, self.views.size).expand(3, -1, -1)

        def backward(image_gradient: Tensor) -> None:
            found = torch.autograd.grad(image, levels, image_gradient)
            for total, part, gradient in zip(self.gradients, parts, found, strict=True):
                total[part] += gradient
            self._checksum += image_gradient.sum()

        return image, backward

    def mask(self, view: View) -> Tensor | None:
        """The subject's share of each block that the view shows."""
        return None if self._cells is None else _seen(self._cells, view)

    def step(self) -> None:
        """Add the price of distortion to the gradient, step against it, and project."""
        progress = (self.steps - self._first_step) / self._round.steps
        if self.recipe.distortion_price:
            self._charge_for_distortion()
        planes = zip(self.deltas, self.gradients, self._budgets, self._rules, strict=True)
        for delta, gradient, budget, rule in planes:
            delta.sub_(rule.move(gradient, progress), alpha=self._round.step_size)
            budget.project(delta)
        self.steps += 1

    def end(self) -> None:
        """Leave the device. This is the one place that waits for it."""
        self.deltas = [delta.cpu() for delta in self.deltas]
        finite = bool(self._checksum.isfinite())
        del self._budgets, self._alphas, self._cells, self._rules, self.gradients
        if not finite:
            raise PhotoError(
                "non_finite",
                "the loss or its gradient was not finite; a VAE that overflows in 16 bits "
                "needs tuning set to off",
            )

    def solution(self) -> list[Tensor]:
        """α + δ as planes of levels: int16 if the recipe's levels are whole."""
        deltas = [d.round().to(torch.int16) if self.recipe.whole else d for d in self.deltas]
        return [moved(plane, delta) for plane, delta in zip(self.levels, deltas, strict=True)]

    def _charge_for_distortion(self) -> None:
        """Add the gradient of a price that climbs steeply as the allowance is spent.

        Under a flat price, the photos that are hardest to protect would get the least noise.
        """
        pulls = [
            budget.cost * budget.table.square() * delta / self._round.allowance
            for budget, delta in zip(self._budgets, self.deltas, strict=True)
        ]
        spent = torch.stack([(p * d).sum() for p, d in zip(pulls, self.deltas, strict=True)]).sum()
        for gradient, pull in zip(self.gradients, pulls, strict=True):
            gradient += 2 * _PRICE_OF_ALLOWANCE * spent**3 * pull

    def _shows_subject(self, view: View) -> bool:
        return self.cells is None or bool(_seen(self.cells, view).any())


def subject_of(photo: Photo) -> NDArray[np.bool_] | None:
    """What to protect: the mask, or else whatever transparency leaves visible."""
    if photo.mask is not None or photo.alpha is None:
        return photo.mask
    return photo.alpha > 0


def _seen(cells: Tensor, view: View) -> Tensor:
    (top, bottom), (left, right) = view.down.seen, view.across.seen
    return cells[int(top) // 8 : math.ceil(bottom / 8), int(left) // 8 : math.ceil(right / 8)]
