"""Protection measured on real pixels, with Pillow's own resize and JPEG."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import itemgetter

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
#: Gives the latent's norm for pixels inside a mask, and the side of the tiles that it used.
Norm = Callable[[Pixels, Pixels | None], tuple[float, int]]


class Checker:
    """Judges files made from one source (H, W, C) under one encoder, inside a subject (H, W)."""

    def __init__(
        self, source: Pixels, subject: NDArray[np.bool_] | None, views: Views, norm: Norm
    ) -> None:
        self._source, self._norm = source, norm
        self._masks = _masks(views, subject)
        self._before: dict[View, tuple[float, int]] = {}
        if not self._masks:
            raise PhotoError("mask_empty", "the subject vanishes when an editor shrinks the photo")

    def worst(self, output: Pixels) -> tuple[float, View]:
        """A file's highest ratio, and the check view that gives it."""
        image = as_image(output)
        return max(((self.ratio(image, view), view) for view in self._masks), key=itemgetter(0))

    def ratio(self, image: Image.Image, view: View) -> float:
        """‖E(image)‖ / ‖E(source)‖ in one of the check views."""

        def measured(image: Image.Image) -> tuple[float, int]:
            return self._norm(as_pixels(view.apply(image)), self._masks[view])

        after, tile = measured(image)
        # Norms compare only between equal tiles, which shrink when memory runs short.
        while view not in self._before or self._before[view][1] != tile:
            self._before[view] = measured(as_image(self._source))
            if self._before[view][1] != tile:
                after, tile = measured(image)
        before = self._before[view][0]
        if not (math.isfinite(after) and 0 < before < math.inf):
            raise PhotoError("non_finite", "the encoder gave a latent that is not finite")
        return after / before


def latent_norm(
    pixels: Pixels,
    mask: Pixels | None,
    encoder: Callable[[Tensor], Tensor],
    device: torch.device,
    tile: int,
) -> tuple[float, int]:
    """A `Norm`, for an encoder that takes at most `tile` squared pixels at a time."""
    total = torch.zeros((), device=device)
    for piece in View.own((pixels.shape[1], pixels.shape[0])).tiles(tile):
        part = np.s_[piece.down.first : piece.down.last, piece.across.first : piece.across.last]
        if mask is None or mask[part].any():
            weights = None if mask is None else to_tensor(mask[part], device)[0] / 255
            total += energy(encoder(to_tensor(pixels[part], device)[None])[0], weights)
    return float(total.sqrt()), tile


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
