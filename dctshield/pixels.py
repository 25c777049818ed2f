"""Between Pillow's images and arrays (H, W, C) of 8-bit samples."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def as_image(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_pixels(image: Image.Image) -> NDArray[np.uint8]:
    return np.atleast_3d(np.asarray(image))


def resized(pixels: NDArray[np.uint8], long_side: int) -> NDArray[np.uint8]:
    """Shrunk by Lanczos's filter to `long_side`, if it is larger."""
    scale = long_side / max(pixels.shape[:2])
    if scale >= 1:
        return pixels
    height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    return as_pixels(as_image(pixels).resize((width, height), Image.Resampling.LANCZOS))
