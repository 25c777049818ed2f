"""What the search needs of a δ, whichever budget it has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from dctshield.picture import Picture
from dctshield.solver.rounds import Round
from dctshield.views.view import View

#: Pixels of the photo that a block's side covers, in the luma plane and in the chroma plane.
BLOCK_SIDES = (8, 16)

#: A view (1 or 3, H, W), and a function that carries its gradient back to δ.
Rendered = tuple[Tensor, Callable[[Tensor], None]]


class Delta(Protocol):
    """One photo's change, on the photo's device. No method waits for the device."""

    #: Summed over a step's views.
    gradients: list[Tensor]

    def begin(self, schedule: Round) -> None:
        """Make what a round of steps needs."""

    def render(self, view: View) -> Rendered: ...

    def source(self, view: View) -> Tensor:
        """The same view (1 or 3, H, W) of the photo without δ."""

    def step(self, index: int) -> None:
        """Move against `gradients`, and back inside the budget. `index` counts in the round."""

    def end(self) -> None:
        """Free what the round needed."""

    def levels(self, strength: float) -> list[Tensor]:
        """The changed photo's levels, with δ weakened from a `strength` of 1 to none at 0."""


def free_blocks(picture: Picture, channels: str) -> list[Tensor]:
    """For luma and for chroma, (rows, columns, 1, 1) or a scalar: whether a block may change."""
    free = [torch.ones((), dtype=torch.bool, device=picture.device)] * 2
    if (cells := picture.cells) is not None:
        pooled = (functional.max_pool2d(cells[None], n, ceil_mode=True)[0] for n in (1, 2))
        free = [(plane > 0)[..., None, None] for plane in pooled]
    return [free[0], free[1] & (channels == "ycbcr")]
