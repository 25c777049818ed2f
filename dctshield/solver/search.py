"""One photo's search for δ."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dctshield.checks.fidelity import squared_error
from dctshield.errors import PhotoError
from dctshield.jpeg.levels import recompressed
from dctshield.picture import Picture
from dctshield.proposer.proposer import Proposer
from dctshield.settings import Settings
from dctshield.solver.bounded import BoundedDelta
from dctshield.solver.delta import Delta, Rendered
from dctshield.solver.memory import tile_side
from dctshield.solver.objectives import Context, Objective
from dctshield.solver.priced import PricedDelta
from dctshield.solver.rounds import Round
from dctshield.views.draw import Views
from dctshield.views.view import View


@dataclass(frozen=True)
class Pass:
    """A view, or a tile of one, that is due at an objective."""

    search: Search
    objective: Objective
    view: View
    #: Its weight in the step's loss.
    share: float
    seed: int

    @property
    def memory(self) -> int:
        """The bytes that it takes on the device."""
        return self.view.area * self.objective.bytes_per_pixel


class Search:
    """A photo's δ, with its own views, step count and random generator.

    `objectives` has one for each of the settings' families. With a `proposer`, δ starts from its
    pass. From `begin` to `end`, nothing waits for the device.
    """

    def __init__(
        self,
        picture: Picture,
        settings: Settings,
        objectives: Sequence[Objective],
        proposer: Proposer | None = None,
        seed: int = 0,
    ) -> None:
        recipe, families = settings.recipe, settings.families
        #: Those of each family.
        self.views = [Views(recipe.views, picture.size, f.edit_range) for f in families]
        self._objectives, self._weights = objectives, [family.weight for family in families]
        self._picture, self._seed = picture, seed
        self._covered = None if picture.cells is None else picture.cells.cpu() > 0
        #: The pixels in its smallest usual view.
        self.least_pixels = self.views[0].draw(0, random.Random(0)).area
        self.steps, self.seconds = 0, 0.0
        self.delta: Delta
        if recipe.budget == "levels":
            self.delta = BoundedDelta(picture, recipe)
            return
        side = max(views.sharpest for views in self.views)
        self.delta = delta = PricedDelta(picture, recipe, side, _spare_error(picture, settings))
        if proposer:
            known = next(f for f, o in zip(families, objectives, strict=True) if proposer.suits(o))
            delta.start_from(proposer.field(picture, known.edit_range, recipe.allowance, seed))

    def begin(self, schedule: Round) -> None:
        """Start a round of steps."""
        self._first_step, self._sharp = self.steps, schedule.sharp
        #: What `steps` will be when this round is over.
        self.planned = self.steps + schedule.steps
        self.delta.begin(schedule)
        self._checksum = torch.zeros((), device=self._picture.device)

    def passes(self, memory: float) -> list[Pass]:
        """Start a step, in passes of at most `memory` bytes. A step always draws the same views."""
        for gradient in self.delta.gradients:
            gradient.zero_()
        rng, due = random.Random(self._seed + self.steps), []
        for views, objective, weight in zip(
            self.views, self._objectives, self._weights, strict=True
        ):
            side = tile_side(memory, objective.bytes_per_pixel)
            tiles = views.draw(self.steps, rng, sharp=self._sharp).tiles(side, rng)
            tiles = [t for t in tiles if self._covered is None or _seen(self._covered, t).any()]
            due += [
                Pass(self, objective, t, weight / len(tiles), rng.getrandbits(32)) for t in tiles
            ]
        return due

    def render(self, view: View) -> Rendered:
        """The view (3, H, W) of the changed photo, and what carries its gradient back to δ."""
        image, carry = self.delta.render(view)

        def backward(gradient: Tensor) -> None:
            carry(gradient.sum_to_size(image.shape))
            self._checksum += gradient.sum()

        return image.expand(3, -1, -1), backward

    def context(self, view: View, seed: int) -> Context:
        """What an objective may need of a view besides its pixels."""
        mask = None if self._picture.cells is None else _seen(self._picture.cells, view)
        return Context(lambda: self.delta.source(view), mask, seed)

    def step(self) -> None:
        """Move δ by the gradients of this step's passes."""
        self.delta.step(self.steps - self._first_step)
        self.steps += 1

    def end(self) -> None:
        """End the round. If it had any steps, this waits for the device."""
        self.delta.end()
        if self.steps > self._first_step and not self._checksum.isfinite():
            raise PhotoError(
                "non_finite",
                "the loss or its gradient was not finite; a VAE that overflows in 16 bits "
                "needs tuning set to off",
            )


def _spare_error(picture: Picture, settings: Settings) -> float:
    """The mean squared error that `min_psnr` leaves for δ, after that of a plain JPEG."""
    if settings.min_psnr is None:
        return math.inf
    plain = recompressed(picture.planes, settings.recipe.quality)
    return 255**2 / 10 ** (settings.min_psnr / 10) - squared_error(picture.planes, plain)


def _seen(cells: Tensor, view: View) -> Tensor:
    (top, bottom), (left, right) = view.down.seen, view.across.seen
    return cells[int(top) // 8 : math.ceil(bottom / 8), int(left) // 8 : math.ceil(right / 8)]
