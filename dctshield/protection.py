"""One photo's way from pixels to a checked file: find δ, write, measure, and go on if weak.

This runs on the caller's thread, which only encodes and decodes. All work on pixels is handed to
the solver's thread through the photo's `Turn`.
"""

from __future__ import annotations

import functools
import math
import zlib
from typing import NamedTuple

from torch import Tensor

from dctshield import devices
from dctshield.checks import fidelity
from dctshield.checks.measuring import Check
from dctshield.checks.visibility import visibility
from dctshield.encoding import Encoding, reopened
from dctshield.errors import PhotoError
from dctshield.figures import Measured
from dctshield.photos import Photo, with_mark, with_metadata
from dctshield.result import Protected
from dctshield.settings import Settings
from dctshield.solver.memory import out_of_memory
from dctshield.solver.rounds import rounds_of
from dctshield.solver.search import Search
from dctshield.solver.solver import Progress, Solver
from dctshield.solver.turn import Turn

_BLOCK = 8
_BISECTIONS = 6


class _File(NamedTuple):
    data: bytes
    #: Its pixels, read back from `data` and copied to the device.
    planes: Tensor
    psnr: float


def protect_photo(
    photo: Photo,
    settings: Settings,
    solver: Solver,
    progress: Progress | None = None,
    *,
    progressive: bool = False,
    deadline: float = math.inf,
) -> Protected:
    """The protected file and its figures. It may be weak; it is never unmeasured."""
    require_a_block(photo)
    recipe = settings.recipe
    if recipe.needs_mask and photo.mask is None:
        raise PhotoError("mask_required", f"the preset {settings.preset} needs a mask")
    if not (recipe.steps or solver.models.proposer(recipe)):
        message = f"steps 0 is the proposer's pass alone, and the preset {settings.preset} has none"
        raise PhotoError("no_proposer", message)
    encoding = Encoding.of(photo, settings, progressive=progressive)
    try:
        with Turn(solver, photo, deadline) as turn:
            return _Protection(turn, photo, settings, encoding).result(progress)
    except (MemoryError, RuntimeError) as error:
        if devices.is_out_of_memory(error):
            raise out_of_memory("main") from error
        raise


def measure_file(
    photo: Photo, data: bytes, settings: Settings, solver: Solver
) -> dict[str, Measured]:
    """By family, the figures of a file that dctshield wrote for `photo`, with no control."""
    with Turn(solver, photo) as turn:
        picture, file = turn.picture(), turn.upload(reopened(data, photo))
        return turn.call(lambda: Check(picture, settings, solver).measure(file))


def require_a_block(photo: Photo) -> None:
    """Raise `PhotoError` for a photo that is too small for JPEG's blocks and for an encoder."""
    if min(photo.size) < _BLOCK:
        width, height = photo.size
        raise PhotoError("too_small", f"{width} × {height} pixels is less than one 8 × 8 block")


class _Protection:
    def __init__(self, turn: Turn, photo: Photo, settings: Settings, encoding: Encoding) -> None:
        self._turn, self._photo, self._settings, self._encoding = turn, photo, settings, encoding
        self._picture = picture = turn.picture()
        recipe, models = settings.recipe, turn.solver.models
        seed, proposer = zlib.crc32(photo.pixels[::8, ::8].tobytes()), models.proposer(recipe)
        self._check, self._search = turn.call(
            lambda: (
                Check(picture, settings, turn.solver),
                Search(picture, settings, models.objectives(recipe), proposer, seed),
            )
        )
        self._rounds = rounds_of(settings, photo.size, proposed=proposer is not None)
        if not any(views.covers_checks for views in self._search.views):
            del self._rounds[1:]

    def result(self, progress: Progress | None) -> Protected:
        for number, schedule in enumerate(self._rounds, 1):
            self._turn.run(self._search, schedule, progress)
            file = self._within_limits()
            judge = functools.partial(self._judged, file, number == len(self._rounds))
            if measured := self._turn.call(judge):
                break
        assert measured, "the last round's file is always taken"
        planes, picture = file.planes, self._picture
        ssim, seen = self._turn.call(
            lambda: (fidelity.ssim(picture.planes, planes), visibility(picture, planes))
        )
        result = Protected.of(
            measured,
            data=with_metadata(file.data, self._photo),
            format=self._encoding.format,
            width=picture.size[0],
            height=picture.size[1],
            psnr=file.psnr,
            ssim=ssim,
            visibility=seen,
            weak=self._settings.misses(measured, file.psnr),
            steps=self._search.steps,
            seconds=self._search.seconds + self._turn.seconds,
            device=devices.describe(picture.device),
        )
        return with_mark(result, self._settings, measured)

    def _judged(self, file: _File, last: bool) -> dict[str, Measured] | None:
        """The file's figures, or None if it is weak and may have another round.

        The control can only make a file weaker, so one that is weak without it is spared it.
        """
        measured = self._check.measure(file.planes)
        if not last and self._settings.misses(measured, file.psnr):
            return None
        measured = self._check.with_controls(measured, file.psnr)
        return measured if last or not self._settings.misses(measured, file.psnr) else None

    def _within_limits(self) -> _File:
        """The strongest file that is as clean as the settings demand."""
        best = self._written(1)
        if not self._is_clean(best):
            best, low, high = self._written(0), 0.0, 1.0
            for _ in range(_BISECTIONS if self._is_clean(best) else 0):
                file = self._written(middle := (low + high) / 2)
                low, high, best = (
                    (middle, high, file) if self._is_clean(file) else (low, middle, best)
                )
        return best

    def _written(self, strength: float) -> _File:
        turn = self._turn
        write = turn.call(lambda: self._encoding.fetched(self._search.delta.levels(strength)))
        planes = turn.upload(reopened(data := write(), self._photo))
        return _File(data, planes, turn.call(lambda: fidelity.psnr(self._picture.planes, planes)))

    def _is_clean(self, file: _File) -> bool:
        recipe = self._settings.recipe
        if file.psnr < (self._settings.min_psnr or 0):
            return False
        # A δ of levels knows nothing of visibility, so its price is applied here.
        if recipe.budget == "levels" and recipe.distortion_price:
            return (
                self._turn.call(lambda: visibility(self._picture, file.planes)) <= recipe.allowance
            )
        return True
