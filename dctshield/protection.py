"""One photo's way from pixels to a checked file: solve, write, measure, and solve on if weak."""

from __future__ import annotations

import io
from typing import Literal

import numpy as np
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
        # The plugins are used directly because `Image.open` refuses the largest photos.
        opened = (JpegImageFile if kind == "jpeg" else PngImageFile)(io.BytesIO(data))
        output = as_pixels(opened)[..., : photo.pixels.shape[2]]
        del opened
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
