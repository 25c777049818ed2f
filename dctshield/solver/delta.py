"""What the search needs of a δ, whichever budget it has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dctshield.views.view import View

#: Pixels of the photo that a block's side covers, in the luma plane and in the chroma plane.
BLOCK_SIDES = (8, 16)

#: A view (1 or 3, H, W), and a function that carries its gradient back to δ.
Rendered = tuple[Tensor, Callable[[Tensor], None]]


@dataclass(frozen=True)
class Round:
    """A run of steps with one schedule."""

    steps: int
    step_size: float
    #: Whether the photo is still weak, and so may have more noise where texture hides it.
    extra: bool = False


class Delta(Protocol):
    """One photo's change. From `begin` to `end` it is on the device, and never waits for it."""

    #: Summed over a step's views.
    gradients: list[Tensor]

    def begin(self, schedule: Round, device: torch.device) -> None: ...

    def render(self, view: View) -> Rendered: ...

    def step(self, index: int) -> None:
        """Move against `gradients`, and back inside the budget. `index` counts in the round."""

    def end(self) -> None: ...

    def levels(self, strength: float) -> list[Tensor]:
        """The changed photo's planes, with δ weakened from a `strength` of 1 to none at 0."""


def mask_cells(mask: NDArray[np.bool_]) -> Tensor:
    """(rows, columns): the share of each 8 × 8 block that a mask (H, W) covers."""
    padded = np.pad(mask, [(0, -side % 8) for side in mask.shape])
    counts = padded.reshape(len(padded) // 8, 8, -1, 8).sum((1, 3), dtype=np.float32)
    return torch.from_numpy(counts) / 64


def free_blocks(cells: Tensor | None, channels: str) -> list[Tensor]:
    """For each plane, (rows, columns, 1, 1) or a scalar: whether a block may change."""
    if cells is None:
        return [torch.tensor(True), torch.tensor(channels == "ycbcr")]
    luma, chroma = (functional.max_pool2d(cells[None], n, ceil_mode=True)[0] > 0 for n in (1, 2))
    return [luma[..., None, None], chroma[..., None, None] & (channels == "ycbcr")]
