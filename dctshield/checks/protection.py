"""Protection measured on real pixels, with Pillow's own resize and JPEG."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from dctshield.errors import PhotoError
from dctshield.pixels import as_image, as_pixels
from dctshield.solver.objectives import energy
from dctshield.solver.solver import Solver
from dctshield.tensors import to_tensor
from dctshield.views.draw import Views
from dctshield.views.view import View

Pixels = NDArray[np.uint8]


class Checker:
    """Judges files made from one source (H, W, C), inside its subject (H, W) if it has one."""

    def __init__(
        self, source: Pixels, subject: NDArray[np.bool_] | None, views: Views, solver: Solver
    ) -> None:
        self._source, self._solver = source, solver
        self._checks = _masked(views, subject)
        if not self._checks:
            raise PhotoError("mask_empty", "the subject vanishes when an editor shrinks the photo")

    def latent_ratio(self, output: Pixels) -> float:
        """‖E(output)‖ / ‖E(source)‖: the worst over the check views and the encoders."""
        images = as_image(self._source), as_image(output)
        ratios = []
        for view, mask in self._checks:
            before, after = (as_pixels(view.apply(image)) for image in images)
            # In one call, so that both are cut into the same tiles.
            ratio = functools.partial(_ratios, before, after, mask, self._solver)
            ratios.append(self._solver.call(ratio))
        worst = float(torch.cat(ratios).max())
        if not math.isfinite(worst):
            raise PhotoError("non_finite", "the encoder gave a latent that is not finite")
        return worst


def _masked(views: Views, subject: NDArray[np.bool_] | None) -> list[tuple[View, Pixels | None]]:
    """The check views that show the subject, each with the subject as it appears there."""
    if subject is None:
        return [(view, None) for view in views.checks((views.size[0] / 2, views.size[1] / 2))]
    across, down = (np.cumsum(subject.sum(axis)) for axis in (0, 1))
    centre = float(across.searchsorted(across[-1] / 2)), float(down.searchsorted(down[-1] / 2))
    image = Image.fromarray(subject).convert("L")
    masks = [
        (view, as_pixels(dataclasses.replace(view, filter="box", quality_after=None).apply(image)))
        for view in views.checks(centre)
    ]
    return [(view, mask) for view, mask in masks if mask.any()]


def _ratios(before: Pixels, after: Pixels, mask: Pixels | None, solver: Solver) -> Tensor:
    return _norms(after, mask, solver) / _norms(before, mask, solver)


def _norms(pixels: Pixels, mask: Pixels | None, solver: Solver) -> Tensor:
    """The latent's norm under each encoder, summed over tiles where the view is large."""
    energies = torch.zeros(len(solver.objectives), device=solver.device)
    for tile in View.own((pixels.shape[1], pixels.shape[0])).tiles(solver.tile):
        part = np.s_[tile.down.first : tile.down.last, tile.across.first : tile.across.last]
        if mask is not None and not mask[part].any():
            continue
        images = to_tensor(pixels[part], solver.device)[None]
        weights = None if mask is None else to_tensor(mask[part], solver.device)[0] / 255
        energies += torch.stack([energy(o.encoder(images)[0], weights) for o in solver.objectives])
    return energies.sqrt().cpu()
