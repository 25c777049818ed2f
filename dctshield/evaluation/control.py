"""The control of a method's output."""

from __future__ import annotations

import numpy as np
from PIL import Image

from dctshield.checks.control import with_noise
from dctshield.checks.fidelity import psnr
from dctshield.evaluation.scene import Scene
from dctshield.pixels import as_image, as_pixels


def control(clean: Scene, protected: Image.Image) -> Image.Image:
    """The photo with white noise on its subject, as far from it as `protected` is."""
    source, seed = as_pixels(clean.image), clean.generator("control").initial_seed()
    subject = None if clean.mask is None else np.asarray(clean.mask) > 0
    return as_image(with_noise(source, psnr(source, as_pixels(protected)), subject, seed))
