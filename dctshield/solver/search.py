"""One photo's search for δ."""

from __future__ import annotations

import math
import random
import zlib
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dctshield.checks.fidelity import squared_error
from dctshield.errors import PhotoError
from dctshield.photos.photo import Photo
from dctshield.pixels import as_image, as_pixels
from dctshield.settings import Settings
from dctshield.solver.bounded import BoundedDelta
from dctshield.solver.delta import Delta, Rendered, Round, mask_cells
from dctshield.solver.priced import PricedDelta
from dctshield.views.draw import Views
from dctshield.views.view import View


@dataclass(frozen=True)
class Pass:
    """A view, or a tile of one, that is due at an encoder."""

    search: Search
    #: The encoder's place in `Settings.families`.
    encoder: int
    view: View
    #: Its weight in the step's loss.
    share: float
    seed: int


class Search:
    """A photo's δ, with its own views, step count and random generator.

    It is built on the CPU by any thread. From `begin` to `end` it belongs to the solver's thread,
    and nothing in between waits for the device.
    """

    def __init__(self, photo: Photo, settings: Settings) -> None:
        recipe, subject = settings.recipe, photo.subject
        #: Those of each encoder.
        self.views = [Views(recipe.views, photo.size, f.edit_range) for f in settings.families]
        self._weights = [family.weight for family in settings.families]
        self._seed = zlib.crc32(photo.pixels[::8, ::8].tobytes())
        self._cells = cells = None if subject is None else mask_cells(subject)
        self.delta: Delta
        if recipe.budget == "levels":
            self.delta = BoundedDelta(photo.pixels, cells, recipe)
        else:
            side, spare = max(v.sharpest for v in self.views), _spare_error(photo, settings)
            self.delta = PricedDelta(photo.pixels, cells, recipe, side, spare)
        self.steps = 0
        self.seconds = 0.0

    def begin(self, schedule: Round, device: torch.device) -> None:
        """Move to the device for a round of steps."""
        self._first_step = self.steps
        #: What `steps` will be when this round is over.
        self.planned = self.steps + schedule.steps
        self.delta.begin(schedule, device)
        self._cells_on_device = None if self._cells is None else self._cells.to(device)
        self._checksum = torch.zeros((), device=device)

    def passes(self, tile: int) -> list[Pass]:
        """Start a step, or start it again: the same step always draws the same views."""
        for gradient in self.delta.gradients:
            gradient.zero_()
        rng, due = random.Random(self._seed + self.steps), []
        for encoder, views in enumerate(self.views):
            tiles = views.draw(self.steps, rng).tiles(tile, rng)
            tiles = [t for t in tiles if self._cells is None or _seen(self._cells, t).any()]
            weight = self._weights[encoder]
            due += [Pass(self, encoder, t, weight / len(tiles), rng.getrandbits(32)) for t in tiles]
        return due

    def render(self, view: View) -> Rendered:
        """The view (3, H, W) of the changed photo, and what carries its gradient back to δ."""
        image, carry = self.delta.render(view)

        def backward(gradient: Tensor) -> None:
            carry(gradient.sum_to_size(image.shape))
            self._checksum += gradient.sum()

        return image.expand(3, -1, -1), backward

    def mask(self, view: View) -> Tensor | None:
        """The subject's share of each block that the view shows."""
        return None if self._cells_on_device is None else _seen(self._cells_on_device, view)

    def step(self) -> None:
        """Move δ by the gradients of this step's passes."""
        self.delta.step(self.steps - self._first_step)
        self.steps += 1

    def end(self) -> None:
        """Leave the device. This is the one place that waits for it."""
        self.delta.end()
        self._cells_on_device = None
        if not self._checksum.isfinite():
            raise PhotoError(
                "non_finite",
                "the loss or its gradient was not finite; a VAE that overflows in 16 bits "
                "needs tuning set to off",
            )


def _spare_error(photo: Photo, settings: Settings) -> float:
    """The mean squared error that `min_psnr` leaves for δ, after that of a plain JPEG."""
    if settings.min_psnr is None:
        return math.inf
    saved = replace(View.own(photo.size), quality=settings.recipe.quality)
    plain = as_pixels(saved.apply(as_image(photo.pixels)))
    return 255**2 / 10 ** (settings.min_psnr / 10) - squared_error(photo.pixels, plain)


def _seen(cells: Tensor, view: View) -> Tensor:
    (top, bottom), (left, right) = view.down.seen, view.across.seen
    return cells[int(top) // 8 : math.ceil(bottom / 8), int(left) // 8 : math.ceil(right / 8)]
