"""Protection measured on real pixels, with Pillow's own resize and JPEG."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from dctshield.errors import PhotoError
from dctshield.pixels import as_image, as_pixels
from dctshield.solver.objectives import energy
from dctshield.tensors import to_tensor
from dctshield.views.draw import Views
from dctshield.views.view import View

Pixels = NDArray[np.uint8]
#: Gives each encoder's latent norm for pixels inside a mask, and the side of the tiles it used.
Norms = Callable[[Pixels, Pixels | None], tuple[Tensor, int]]


@dataclasses.dataclass(frozen=True)
class Finding:
    """‖E(output)‖ / ‖E(source)‖ in the check view, and under the encoder, where it is highest."""

    ratio: float
    view: View
    encoder: int


class Checker:
    """Judges files made from one source (H, W, C), inside its subject (H, W) if it has one."""

    def __init__(
        self, source: Pixels, subject: NDArray[np.bool_] | None, views: Views, norms: Norms
    ) -> None:
        self._source, self._norms = source, norms
        self._masks = _masks(views, subject)
        self._before: dict[View, tuple[Tensor, int]] = {}
        if not self._masks:
            raise PhotoError("mask_empty", "the subject vanishes when an editor shrinks the photo")

    def worst(self, output: Pixels) -> Finding:
        """Measure a file in every check view."""
        image = as_image(output)
        findings = [
            Finding(ratio, view, encoder)
            for view in self._masks
            for encoder, ratio in enumerate(self._ratios(image, view))
        ]
        return max(findings, key=lambda finding: finding.ratio)

    def alike(self, finding: Finding, other: Pixels) -> float:
        """The ratio of another file, in the view and under the encoder of a finding."""
        return self._ratios(as_image(other), finding.view)[finding.encoder]

    def _ratios(self, image: Image.Image, view: View) -> list[float]:
        def measured(image: Image.Image) -> tuple[Tensor, int]:
            return self._norms(as_pixels(view.apply(image)), self._masks[view])

        after, tile = measured(image)
        # Norms compare only between equal tiles, which shrink when memory runs short.
        while view not in self._before or self._before[view][1] != tile:
            self._before[view] = measured(as_image(self._source))
            if self._before[view][1] != tile:
                after, tile = measured(image)
        ratios: list[float] = (after / self._before[view][0]).tolist()
        if not all(map(math.isfinite, ratios)):
            raise PhotoError("non_finite", "the encoder gave a latent that is not finite")
        return ratios


def latent_norms(
    pixels: Pixels,
    mask: Pixels | None,
    encoders: Sequence[Callable[[Tensor], Tensor]],
    device: torch.device,
    tile: int,
) -> tuple[Tensor, int]:
    """`Norms`, for encoders that take at most `tile` squared pixels at a time."""
    energies = torch.zeros(len(encoders), device=device)
    for piece in View.own((pixels.shape[1], pixels.shape[0])).tiles(tile):
        part = np.s_[piece.down.first : piece.down.last, piece.across.first : piece.across.last]
        if mask is not None and not mask[part].any():
            continue
        images = to_tensor(pixels[part], device)[None]
        weights = None if mask is None else to_tensor(mask[part], device)[0] / 255
        energies += torch.stack([energy(encoder(images)[0], weights) for encoder in encoders])
    return energies.sqrt().cpu(), tile


def _masks(views: Views, subject: NDArray[np.bool_] | None) -> dict[View, Pixels | None]:
    """The check views that show the subject, each with the subject as it appears there."""
    if subject is None:
        return dict.fromkeys(views.checks((views.size[0] / 2, views.size[1] / 2)))
    across, down = (np.cumsum(subject.sum(axis)) for axis in (0, 1))
    centre = float(across.searchsorted(across[-1] / 2)), float(down.searchsorted(down[-1] / 2))
    image = Image.fromarray(subject).convert("L")
    masks = {
        view: as_pixels(View(view.across, view.down, "box").apply(image))
        for view in views.checks(centre)
    }
    return {view: mask for view, mask in masks.items() if mask.any()}
