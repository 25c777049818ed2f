"""One photo's way from pixels to a checked file: solve, write, measure, and solve on if weak."""

from __future__ import annotations

import io
import random
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from dctshield import devices
from dctshield.checks import fidelity
from dctshield.checks.protection import Checker
from dctshield.errors import PhotoError
from dctshield.jpeg.levels import pixels_of
from dctshield.jpeg.writer import write_jpeg
from dctshield.photos import Photo, with_mark, with_metadata
from dctshield.pixels import as_image, as_pixels
from dctshield.presets import Recipe
from dctshield.result import Protected
from dctshield.settings import Settings
from dctshield.solver.search import Round, Search
from dctshield.solver.solver import Progress, Solver, out_of_memory
from dctshield.views.draw import Views
from dctshield.views.view import shrunk

Format = Literal["jpeg", "png"]
_BLOCK = 8


def protect_photo(
    photo: Photo,
    settings: Settings,
    solver: Solver,
    progress: Progress | None = None,
) -> Protected:
    """The protected file and its figures. It may be weak; it is never unmeasured."""
    if min(photo.size) < _BLOCK:
        width, height = photo.size
        raise PhotoError("too_small", f"{width} × {height} pixels is less than one 8 × 8 block")
    if settings.recipe.needs_mask and photo.mask is None:
        raise PhotoError("mask_required", f"the preset {settings.preset} needs a mask")
    try:
        return with_mark(_protect(photo, settings, solver, progress), settings)
    except (MemoryError, RuntimeError) as error:
        if devices.is_out_of_memory(error):
            raise out_of_memory("main") from error
        raise


def views_of(size: tuple[int, int], settings: Settings) -> Views:
    """The views of a photo of (width, height)."""
    return Views(settings.recipe.views, size, settings.edit_range, 0)


def planned_pixels(size: tuple[int, int], settings: Settings) -> float:
    """The pixels that a photo's first round and its check take through the encoder and back."""
    views, rng = views_of(shrunk(size, settings.max_side or max(size)), settings), random.Random(0)
    drawn = [view for step in range(settings.recipe.steps) for view in views.draw(step, rng)]
    # A check is two forward passes, which cost as much as one gradient.
    return sum(view.area for view in (*drawn, *views.checks((0, 0))))


def reopened(data: bytes, photo: Photo) -> NDArray[np.uint8]:
    """The pixels (H, W, C) of a file written for `photo`, without its alpha."""
    # The plugins are used directly because `Image.open` refuses the largest photos.
    opened = (PngImageFile if data.startswith(b"\x89PNG") else JpegImageFile)(io.BytesIO(data))
    return as_pixels(opened)[..., : photo.pixels.shape[2]]


def _protect(
    photo: Photo, settings: Settings, solver: Solver, progress: Progress | None
) -> Protected:
    recipe = settings.recipe
    kind = _format(photo, settings)
    search = Search(photo, recipe, settings.edit_range)
    checker = Checker(photo.pixels, search.subject, search.views, solver)
    for schedule in _rounds(recipe):
        solver.run(search, schedule, progress)
        data = with_metadata(_written(search, photo, kind), photo)
        output = reopened(data, photo)
        ratio = checker.latent_ratio(output)
        if ratio <= recipe.max_ratio or not search.views.covers_checks:
            break
    return Protected(
        data=data,
        format=kind,
        width=photo.size[0],
        height=photo.size[1],
        latent_ratio=ratio,
        psnr=fidelity.psnr(photo.pixels, output),
        ssim=fidelity.ssim(photo.pixels, output),
        weak=ratio > recipe.max_ratio,
        steps=search.steps,
        seconds=search.seconds,
        device=devices.describe(solver.device),
    )


def _rounds(recipe: Recipe) -> list[Round]:
    """The first round, and the one that a photo above the floor gets, with more noise."""
    rounds = [Round(recipe.steps, recipe.step_size)]
    if recipe.extra_steps:
        rounds.append(Round(recipe.extra_steps, recipe.step_size, allowance=1.5))
    return rounds


def _format(photo: Photo, settings: Settings) -> Format:
    if settings.format == "jpeg" and photo.alpha is not None:
        raise PhotoError("transparency", "JPEG cannot hold this photo's transparency; use PNG")
    return "jpeg" if settings.recipe.whole and photo.alpha is None else "png"


def _written(search: Search, photo: Photo, kind: Format) -> bytes:
    levels, quality = search.solution(), search.recipe.quality
    if kind == "jpeg":
        return write_jpeg(levels, quality, photo.size)
    pixels = pixels_of(levels, quality, photo.size)
    if photo.alpha is not None:
        pixels = np.dstack([pixels, photo.alpha])
    buffer = io.BytesIO()
    as_image(pixels).save(buffer, "PNG")
    return buffer.getvalue()
