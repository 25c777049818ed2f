"""A photo on the device, with what several stages would otherwise each work out from it."""

from __future__ import annotations

import functools

import torch
from torch import Tensor
from torch.nn import functional

from dctshield.photos import Photo
from dctshield.tensors import bands_of, to_planes
from dctshield.views.resampling import shrunk_to

#: The long side at which a larger photo is taken to be seen.
SCREEN = 2048


class Picture:
    """8-bit `planes` (1 or 3, H, W), and the `subject` (H, W) to protect if that is not all."""

    def __init__(self, planes: Tensor, subject: Tensor | None = None) -> None:
        self.planes, self.subject, self.device = planes, subject, planes.device
        #: Width and height.
        self.size = planes.shape[2], planes.shape[1]
        self._shrunk: dict[int, Tensor] = {}

    @classmethod
    def of(cls, photo: Photo, device: torch.device | str = "cpu") -> Picture:
        """For code that has the device to itself. Beside a solver, use `Turn.picture`."""
        subject = None if photo.subject is None else torch.tensor(photo.subject, device=device)
        return cls(to_planes(photo.pixels, device), subject)

    def shrunk(self, long_side: int) -> Tensor:
        """The planes with their long side brought down to `long_side`."""
        if long_side not in self._shrunk:
            self._shrunk[long_side] = shrunk_to(self.planes, long_side)
        return self._shrunk[long_side]

    def base(self, long_side: int) -> Tensor:
        """The planes from which views of up to `long_side` are made: sharp enough for a crop."""
        return self.shrunk(min(2 * long_side, max(long_side, SCREEN)))

    def shown(self, long_side: int) -> Tensor:
        """The planes at `long_side`, made from their `base`."""
        return shrunk_to(self.base(long_side), long_side)

    @functools.cached_property
    def cells(self) -> Tensor | None:
        """(rows, columns): the share of each 8 × 8 block that the subject covers."""
        if self.subject is None:
            return None
        parts = (self.subject[None, rows].float() for rows in bands_of(self.planes))
        pooled = [functional.avg_pool2d(p, 8, ceil_mode=True, divisor_override=64) for p in parts]
        return torch.cat(pooled, 1)[0]

    @functools.cached_property
    def share(self) -> float:
        """The share of the photo that is its subject."""
        return 1.0 if self.cells is None else 64 * float(self.cells.sum()) / self.planes[0].numel()
