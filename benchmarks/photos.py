"""Photos for benchmarks, and the plain ways of handling them that several benchmarks share."""

from __future__ import annotations

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from dctshield import Protected, Settings, Shield
from dctshield.checks.control import with_noise
from dctshield.photos import read_photo
from dctshield.pixels import as_image, as_pixels
from dctshield.tensors import to_pixels, to_planes
from dctshield.views.view import View, shrunk

#: Photographs that ship inside scikit-image.
BUNDLED = ("astronaut", "chelsea", "coffee", "rocket")


def load(name: str) -> Image.Image:
    """A file, or one of `BUNDLED`, upright and in RGB."""
    if name in BUNDLED:
        from skimage import data

        return Image.fromarray(getattr(data, name)())
    return as_image(read_photo(Path(name).read_bytes(), Settings()).pixels).convert("RGB")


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
    return as_image(to_pixels(with_noise(to_planes(as_pixels(image)), psnr, seed=seed)))


def shrink(image: Image.Image, side: float) -> Image.Image:
    """As an editor does it: by Lanczos, to multiples of 8, and never larger."""
    return image.resize(shrunk(image.size, side), Image.Resampling.LANCZOS)


def recompressed(image: Image.Image, kind: str, quality: int) -> Image.Image:
    return opened(saved(image, kind, quality=quality))


def viewed(image: Image.Image, view: View) -> Image.Image:
    """A whole view as Pillow computes it, with its own resize and a real JPEG."""
    box = (view.across.start, view.down.start, view.across.stop, view.down.stop)
    size, kernel = (view.across.length, view.down.length), Image.Resampling[view.filter.upper()]
    if view.served:
        copy = viewed(image, view.served)
        x, y = copy.width / image.width, copy.height / image.height
        right, bottom = min(box[2] * x, copy.width), min(box[3] * y, copy.height)
        image = copy.resize(size, kernel, (box[0] * x, box[1] * y, right, bottom))
    else:
        image = image.crop(box).resize(size, kernel)
    if view.quality is None:
        return image
    return Image.open(io.BytesIO(saved(image, "JPEG", quality=view.quality)))
