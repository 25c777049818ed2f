"""Protection measured on real pixels, with Pillow's own resize and JPEG."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from dctshield.errors import PhotoError
from dctshield.photos import Photo
from dctshield.pixels import Pixels, as_image, as_pixels
from dctshield.solver.objectives import energy
from dctshield.tensors import to_tensor
from dctshield.views.draw import Views
from dctshield.views.view import View

T = TypeVar("T")


class Device(Protocol):
    """Where encoders run. A `Solver` is one."""

    device: torch.device
    pass_pixels: int

    @property
    def tile(self) -> int: ...

    def call(self, function: Callable[[], T]) -> T: ...


class Checker:
    """Judges files made from one photo under one encoder, inside the photo's subject."""

    def __init__(
        self, photo: Photo, views: Views, encoder: Callable[[Tensor], Tensor], on: Device
    ) -> None:
        self._encoder, self._on = encoder, on
        self._masks = _masks(views, photo.subject)
        if not self._masks:
            raise PhotoError("mask_empty", "the subject vanishes when an editor shrinks the photo")
        self._source = functools.cache(functools.partial(_seen, photo.pixels))
        #: The source's norm by view and tile, since norms compare only between equal tiles.
        self._before: dict[tuple[View, int], float] = {}

    def ratios(self, output: Pixels, *others: Pixels) -> list[float]:
        """The highest ‖E(output)‖ / ‖E(source)‖ of the check views, and `others`' in that view."""
        if len(self._masks) == 1:
            return self._in_view(next(iter(self._masks)), output, *others)
        found = ((self._in_view(view, output), view) for view in self._masks)
        worst, view = max(found, key=itemgetter(0))
        return worst + self._in_view(view, *others)

    def _in_view(self, view: View, *files: Pixels) -> list[float]:
        source, seen = self._source(view), [_seen(file, view) for file in files]

        def measured() -> list[float]:
            key = view, self._on.tile
            norms = self._norms(seen + [source] * (key not in self._before), self._masks[view])
            if key not in self._before:
                self._before[key] = norms.pop()
            if not (all(map(math.isfinite, norms)) and 0 < self._before[key] < math.inf):
                raise PhotoError("non_finite", "the encoder gave a latent that is not finite")
            return [norm / self._before[key] for norm in norms]

        return self._on.call(measured) if files else []

    def _norms(self, images: Sequence[Pixels], mask: Pixels | None) -> list[float]:
        """For images of one shape. Small ones share a pass, and a large one goes in tiles."""
        device, side = self._on.device, self._on.tile
        room = min(self._on.pass_pixels, side**2)
        totals = torch.zeros(len(images), device=device)
        for tile in View.own((images[0].shape[1], images[0].shape[0])).tiles(side):
            part = np.s_[tile.down.first : tile.down.last, tile.across.first : tile.across.last]
            if mask is None or mask[part].any():
                weights = None if mask is None else to_tensor(mask[part], device)[0] / 255
                batch = torch.stack([to_tensor(image[part], device) for image in images])
                latents = torch.cat([*map(self._encoder, batch.split(room // tile.area or 1))])
                totals += torch.stack([energy(latent, weights) for latent in latents])
        return totals.sqrt().tolist()


def _seen(pixels: Pixels, view: View) -> Pixels:
    return as_pixels(view.apply(as_image(pixels)))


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
