"""The pictures of one photo's card, made from the source and the protected image."""

from __future__ import annotations

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageOps

from dctshield.photos import Photo
from dctshield.pixels import as_image, fitted

PREVIEW_SIDE = 720
CROP_SIDE = 256
GAIN = 8

_CELL = 16
_MAX_PROFILE_BYTES = 8192


class Picture(NamedTuple):
    """An image as a `data:` address."""

    src: str
    width: int
    height: int


def flattened(photo: Photo) -> Image.Image:
    """The photo in RGB, on white where it is transparent, with its profile in `info`."""
    image = as_image(photo.pixels).convert("RGB")
    if photo.alpha is not None:
        image.paste("white", mask=Image.fromarray(255 - photo.alpha))
    if photo.pixels.shape[2] == 3 and len(photo.profile or b"") <= _MAX_PROFILE_BYTES:
        image.info["icc_profile"] = photo.profile
    return image


def embedded(image: Image.Image, *, exact: bool = False) -> Picture:
    """As WebP. An `exact` picture is lossless, so that any noise in it is the file's own."""
    buffer = io.BytesIO()
    profile = image.info.get("icc_profile")
    image.save(buffer, "WEBP", lossless=exact, quality=30 if exact else 90, icc_profile=profile)
    return Picture(
        f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}", *image.size
    )


def shrunk(image: Image.Image, side: int) -> Image.Image:
    """With a long side of at most `side`."""
    return image.resize(fitted(image.size, side), Image.Resampling.LANCZOS)


def at_side(image: Image.Image, side: int) -> Image.Image:
    """Shrunk or enlarged to a long side of `side`, as an editor would take it."""
    return ImageOps.contain(image, (side, side), Image.Resampling.LANCZOS)


def middle(image: Image.Image, side: int) -> Image.Image:
    """The central part, with neither side above `side`."""
    width, height = (min(side, length) for length in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def most_changed(before: Image.Image, after: Image.Image) -> tuple[int, int, int, int]:
    """The box of the crop in which the two differ most, on a grid of 16 px."""
    width, height = (min(CROP_SIDE, length) for length in before.size)
    change = np.asarray(ImageChops.difference(before, after).reduce(_CELL)).sum(axis=2)
    across, down = max(1, width // _CELL), max(1, height // _CELL)
    area = np.pad(change.astype(np.int64).cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    sums = (
        area[down:, across:]
        - area[:-down, across:]
        - area[down:, :-across]
        + area[:-down, :-across]
    )
    row, column = divmod(int(sums.argmax()), sums.shape[1])
    left, top = min(column * _CELL, before.width - width), min(row * _CELL, before.height - height)
    return left, top, left + width, top + height


def amplified(before: Image.Image, after: Image.Image) -> Image.Image:
    """`GAIN` times the difference, around mid-grey."""
    change = np.asarray(after, np.int16) - np.asarray(before, np.int16)
    return Image.fromarray(np.clip(128 + GAIN * change, 0, 255).astype(np.uint8))
