"""Presets and baselines behind one signature."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from dctshield.encoding import reopened
from dctshield.errors import WorkerError
from dctshield.evaluation.baselines import Baseline
from dctshield.evaluation.models import Models
from dctshield.evaluation.protocol import Method
from dctshield.evaluation.scene import Scene
from dctshield.photos import Photo
from dctshield.pixels import as_image, as_pixels
from dctshield.protection import protect_photo
from dctshield.settings import Settings
from dctshield.shield import Shield

#: Gives a scene's protected image, and reports the steps done and planned as it goes.
Apply = Callable[[Scene, Callable[[int, int], None]], Image.Image]


def load_method(method: Method, models: Models) -> Apply:
    if method.settings:
        return functools.partial(_preset, method.settings, models.shield(method.settings))
    options, denoiser = models.protocol.options, None
    if method.name == "diffusionguard":
        denoiser = models.denoiser(options.inpaint_model)
        if not denoiser.inpaints:
            raise WorkerError(f"diffusionguard needs an inpainter, not {options.inpaint_model}")
    elif method.name != "photoguard":
        denoiser = models.denoiser(options.diffusion_model)
    return Baseline(
        name=method.name,
        epsilon=method.epsilon,
        steps=method.steps,
        encoder=models.encoder,
        device=models.device,
        denoiser=denoiser,
        target=models.target if method.name == "mist" else None,
    )


def _preset(
    settings: Settings, shield: Shield, scene: Scene, progress: Callable[[int, int], None]
) -> Image.Image:
    """The file that `protect` would write, decoded again. A weak one counts like any other."""
    mask = None if scene.mask is None else np.asarray(scene.mask) > 0
    photo = Photo(pixels=as_pixels(scene.image), mask=mask)
    return as_image(reopened(protect_photo(photo, settings, shield.solver, progress).data, photo))
