"""Between Pillow's images and arrays (H, W, C) of 8-bit samples."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]


def as_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_pixels(image: Image.Image) -> Pixels:
    return np.atleast_3d(np.asarray(image))


def fitted(size: tuple[int, int], long_side: int | None) -> tuple[int, int]:
    """A width and height, shrunk to `long_side` if one is given and they are larger."""
    scale = min(1, (long_side or max(size)) / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
