"""Photos for benchmarks, and the plain ways of handling them that several benchmarks share."""

from __future__ import annotations

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from dctshield import Protected, Shield
from dctshield.checks.control import with_noise
from dctshield.pixels import as_image, as_pixels
from dctshield.views.view import shrunk

#: Photographs that ship inside scikit-image.
BUNDLED = ("astronaut", "chelsea", "coffee", "rocket")


def load(name: str) -> Image.Image:
    """A file, or one of `BUNDLED`, upright and in RGB."""
    if name in BUNDLED:
        from skimage import data

        return Image.fromarray(getattr(data, name)())
    return ImageOps.exif_transpose(Image.open(Path(name))).convert("RGB")


def square(image: Image.Image, side: int) -> Image.Image:
    """The central square, shrunk to `side`."""
    return ImageOps.fit(image, (side, side), Image.Resampling.LANCZOS)


def saved(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def opened(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data)).convert("RGB")


def protect_all(shield: Shield, images: Sequence[Image.Image]) -> list[Protected]:
    """Protect photos together, so that views of one shape share a pass."""
    return protect_files(shield, [saved(image) for image in images])


def protect_files(
    shield: Shield, files: Sequence[bytes], preset: str | None = None
) -> list[Protected]:
    with ThreadPoolExecutor(len(files)) as pool:
        return list(pool.map(lambda data: shield.protect(data, preset=preset), files))


def noisy(image: Image.Image, psnr: float, seed: int = 0) -> Image.Image:
    """The control: the photo with white noise that gives the same PSNR."""
    return as_image(with_noise(as_pixels(image), psnr, seed=seed))


def shrink(image: Image.Image, side: float) -> Image.Image:
    """As an editor does it: by Lanczos, to multiples of 8, and never larger."""
    return image.resize(shrunk(image.size, side), Image.Resampling.LANCZOS)


def recompressed(image: Image.Image, kind: str, quality: int) -> Image.Image:
    return opened(saved(image, kind, quality=quality))
