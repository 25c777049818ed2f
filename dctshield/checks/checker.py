"""Protection measured on a file's own pixels, in views that the search did not take."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dctshield.errors import PhotoError
from dctshield.figures import Likeness, Measured
from dctshield.models.vae import Decoder, Encoder
from dctshield.picture import Picture
from dctshield.solver.memory import PassMemory, tile_side
from dctshield.solver.objectives import details, energy
from dctshield.views.draw import Views
from dctshield.views.render import seen
from dctshield.views.view import View


class _Figures(NamedTuple):
    """Of one image in one view."""

    norm: float
    #: Of its round trip to the source or to the image itself, whichever is higher. So an image that
    #: is merely unlike the source, such as a blurred one, does not count as spoilt.
    likeness: float


class Checker:
    """Measures files made from one photo under one VAE, inside the photo's subject.

    It measures the round trip too if it is given a `decoder`. Files are 8-bit planes (C, H, W).
    Use it on the thread that owns the device.
    """

    def __init__(
        self,
        picture: Picture,
        views: Views,
        memory: PassMemory,
        encoder: Encoder,
        decoder: Decoder | None = None,
    ) -> None:
        self._planes, self._memory = picture.planes, memory
        self._encoder, self._decoder = encoder, decoder
        self._masks = _masks(picture, views)
        if not self._masks:
            raise PhotoError("mask_empty", "the subject vanishes when an editor shrinks the photo")
        #: The source's figures by view and tile, since figures compare only between equal tiles.
        self._sources: dict[tuple[View, int], _Figures] = {}
        self._control_view = min(self._masks, key=lambda view: view.area)

    def measure(self, file: Tensor) -> Measured:
        """The file's worst ratio and worst likeness over the views, as yet with no control."""
        found = {view: self._beside_source(file, view) for view in self._masks}
        ratio = max(figures.norm / source.norm for figures, source in found.values())
        if self._decoder is None:
            return Measured(ratio)
        by_view = {
            view: Likeness(figures.likeness, source.likeness, source.likeness)
            for view, (figures, source) in found.items()
        }
        self._control_view = max(by_view, key=lambda view: by_view[view].share)
        return Measured(ratio, likeness=by_view[self._control_view])

    def with_control(self, measured: Measured, control: Tensor) -> Measured:
        """The last file's figures with those of its control, which is measured in one view.

        That is the view of the worst likeness, or else the smallest. One is enough to keep noise
        from passing, since a file must beat the control in its worst view, and so in that one.
        """
        figures, source = self._beside_source(control, self._control_view)
        likeness = measured.likeness and measured.likeness._replace(control=figures.likeness)
        return Measured(measured.ratio, figures.norm / source.norm, likeness)

    def _beside_source(self, planes: Tensor, view: View) -> tuple[_Figures, _Figures]:
        side = tile_side(self._memory.bytes, self._encoder.bytes_per_pixel)
        known = self._sources.get((view, side))
        source = seen(self._planes, view) if self._decoder or not known else None
        if known is None:
            assert source is not None
            known = self._sources[view, side] = self._figures(source, source, view, side)
        figures = self._figures(seen(planes, view), source, view, side)
        if not (all(map(math.isfinite, (*figures, *known))) and known.norm > 0):
            raise PhotoError("non_finite", "the VAE gave values that are not finite")
        return figures, known

    def _figures(self, image: Tensor, source: Tensor | None, view: View, side: int) -> _Figures:
        """For a view's pixels. A large view goes in tiles of `side`."""
        subject = self._masks[view]
        squares = torch.zeros((), device=image.device)
        # The products of the detail of the round trip, the image and the source, with each other.
        products = torch.zeros(3, 3, device=image.device)
        for tile in View.own(view.shape[::-1]).tiles(side):
            rows, columns = (slice(span.first, span.last) for span in (tile.down, tile.across))
            mask = None if subject is None else subject[rows, columns] / 255
            if mask is not None and not mask.any():
                continue
            part = image[None, :, rows, columns].float()
            latents = self._encoder(part)
            squares += energy(latents[0], mask)
            if self._decoder and source is not None:
                output, clean = self._decoder(latents).clamp(0, 255), source[None, :, rows, columns]
                vectors = torch.cat(details(output, part, clean.float(), mask=mask)).flatten(1)
                products += vectors @ vectors.T
        lengths = products.diagonal().sqrt()
        likeness = (products[0, 1:] / (lengths[0] * lengths[1:] + 1e-9)).max()
        return _Figures(*torch.stack([squares.sqrt(), likeness]).tolist())


def _masks(picture: Picture, views: Views) -> dict[View, Tensor | None]:
    """The check views that show the subject, each with the subject there, from 0 to 255."""
    if picture.subject is None or picture.cells is None:
        return dict.fromkeys(views.checks((picture.size[0] / 2, picture.size[1] / 2)))
    totals = (picture.cells.sum(axis).cumsum(0) for axis in (0, 1))
    across, down = (8 * float((total < total[-1] / 2).sum()) + 4 for total in totals)
    subject = picture.subject[None].byte() * 255
    masks = {
        view: seen(subject, View(view.across, view.down, "box"))[0]
        for view in views.checks((across, down))
    }
    return {view: mask for view, mask in masks.items() if mask.any()}
