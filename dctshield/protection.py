"""One photo's way from pixels to a checked file: solve, write, measure, and solve on if weak."""

from __future__ import annotations

import io
import random
from collections.abc import Mapping
from typing import Literal

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from torch import Tensor

from dctshield import devices
from dctshield.checks import fidelity
from dctshield.checks.control import with_noise
from dctshield.checks.latent_ratio import Checker
from dctshield.checks.visibility import visibility
from dctshield.errors import PhotoError
from dctshield.jpeg.levels import pixels_of
from dctshield.jpeg.writer import write_jpeg
from dctshield.photos import Photo, with_mark, with_metadata
from dctshield.pixels import Pixels, as_image, as_pixels
from dctshield.presets import Recipe
from dctshield.result import Protected
from dctshield.settings import Settings
from dctshield.solver.delta import Round
from dctshield.solver.search import Search
from dctshield.solver.solver import Progress, Solver, out_of_memory
from dctshield.views.draw import Views
from dctshield.views.view import shrunk

Format = Literal["jpeg", "png"]
_BLOCK = 8
_BISECTIONS = 6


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


def checkers_of(
    photo: Photo, settings: Settings, solver: Solver, kind: str | None = None
) -> dict[str, Checker]:
    """By encoder, what measures files made from `photo`: in the preset's views, or a `kind`."""
    checkers = {}
    for family, objective in zip(settings.families, solver.objectives, strict=True):
        views = Views(kind or settings.recipe.views, photo.size, family.edit_range)
        checkers[family.name] = Checker(photo, views, objective.encoder, solver)
    return checkers


def ratios_of(
    checkers: Mapping[str, Checker], output: Pixels, control: Pixels
) -> tuple[dict[str, float], dict[str, float]]:
    """By encoder, the worst ratio of `output`, and that of `control` in the same view."""
    ratios, controls = {}, {}
    for name, checker in checkers.items():
        ratios[name], controls[name] = checker.ratios(output, control)
    return ratios, controls


def planned_pixels(size: tuple[int, int], settings: Settings) -> float:
    """The pixels that a photo's first round and its check take through an encoder and back."""
    size, recipe = shrunk(size, settings.max_side or max(size)), settings.recipe
    total, rng = 0, random.Random(0)
    for family in settings.families:
        views = Views(recipe.views, size, family.edit_range)
        drawn = [views.draw(step, rng) for step in range(recipe.steps)]
        # A check is two forward passes, which cost as much as one gradient.
        total += sum(view.area for view in (*drawn, *views.checks((0, 0))))
    return total


def reopened(data: bytes, photo: Photo) -> Pixels:
    """The pixels (H, W, C) of a file written for `photo`, without its alpha."""
    # The plugins are used directly because `Image.open` refuses the largest photos.
    opened = (PngImageFile if data.startswith(b"\x89PNG") else JpegImageFile)(io.BytesIO(data))
    return as_pixels(opened)[..., : photo.pixels.shape[2]]


def _protect(
    photo: Photo, settings: Settings, solver: Solver, progress: Progress | None
) -> Protected:
    recipe = settings.recipe
    kind = _format(photo, settings)
    search, checkers = Search(photo, settings), checkers_of(photo, settings, solver)
    for schedule in _rounds(recipe):
        solver.run(search, schedule, progress)
        data, output, psnr = _within_limits(search, photo, settings, kind)
        ratios, controls = ratios_of(
            checkers, output, with_noise(photo.pixels, psnr, photo.subject)
        )
        weak = settings.is_weak(ratios, controls, psnr)
        if not weak or not any(views.covers_checks for views in search.views):
            break
    return Protected(
        data=with_metadata(data, photo),
        format=kind,
        width=photo.size[0],
        height=photo.size[1],
        latent_ratio=max(ratios.values()),
        latent_ratios=ratios,
        control_ratios=controls,
        psnr=psnr,
        ssim=fidelity.ssim(photo.pixels, output),
        visibility=visibility(photo.pixels, output, photo.subject),
        weak=weak,
        steps=search.steps,
        seconds=search.seconds,
        device=devices.describe(solver.device),
    )


def _rounds(recipe: Recipe) -> list[Round]:
    """The first round, and the one that a weak photo gets."""
    rounds = [Round(recipe.steps, recipe.step_size)]
    if recipe.extra_steps:
        rounds.append(Round(recipe.extra_steps, recipe.step_size, extra=True))
    return rounds


def _within_limits(
    search: Search, photo: Photo, settings: Settings, kind: Format
) -> tuple[bytes, Pixels, float]:
    """The strongest file that is as clean as the settings demand, with its pixels and PSNR."""
    recipe = settings.recipe
    # A δ of levels knows nothing of visibility, so its price is applied here.
    priced = recipe.budget == "levels" and recipe.distortion_price

    def attempt(strength: float) -> tuple[bool, tuple[bytes, Pixels, float]]:
        data = _written(search.delta.levels(strength), photo, recipe.quality, kind)
        output = reopened(data, photo)
        psnr = fidelity.psnr(photo.pixels, output)
        shows = priced and visibility(photo.pixels, output, photo.subject) > recipe.allowance
        return psnr >= (settings.min_psnr or 0) and not shows, (data, output, psnr)

    fits, best = attempt(1)
    if not fits:
        fits, best = attempt(0)
        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS if fits else 0):
            middle = (low + high) / 2
            fits, file = attempt(middle)
            low, high, best = (middle, high, file) if fits else (low, middle, best)
    return best


def _format(photo: Photo, settings: Settings) -> Format:
    if settings.format == "jpeg" and photo.alpha is not None:
        raise PhotoError("transparency", "JPEG cannot hold this photo's transparency; use PNG")
    return "jpeg" if settings.recipe.whole and photo.alpha is None else "png"


def _written(levels: list[Tensor], photo: Photo, quality: int, kind: Format) -> bytes:
    if kind == "jpeg":
        return write_jpeg(levels, quality, photo.size)
    pixels = pixels_of(levels, quality, photo.size)
    if photo.alpha is not None:
        pixels = np.dstack([pixels, photo.alpha])
    buffer = io.BytesIO()
    as_image(pixels).save(buffer, "PNG")
    return buffer.getvalue()
