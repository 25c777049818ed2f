"""From δ's levels to a file's bytes, and from those bytes back to pixels."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin, WebPImagePlugin
from torch import Tensor

from dctshield.errors import PhotoError
from dctshield.jpeg.levels import planes_of
from dctshield.jpeg.writer import write_jpeg
from dctshield.photos import Photo
from dctshield.photos.formats import avif_image, jpeg
from dctshield.pixels import Pixels, as_image, as_pixels
from dctshield.result import Format
from dctshield.settings import Settings
from dctshield.tensors import downloaded, to_pixels

#: The qualities at which these formats lose about as much as JPEG does at 95.
_QUALITIES = {"webp": 92, "avif": 85}
_MAX_SIDES = {"webp": 16_383, "avif": 16_384}


@dataclass(frozen=True)
class Encoding:
    """How one photo's file is written."""

    photo: Photo
    format: Format
    #: The quality of the levels' tables.
    tables: int
    #: The quality at which Pillow saves a lossy format.
    quality: int
    progressive: bool = False

    @classmethod
    def of(cls, photo: Photo, settings: Settings, *, progressive: bool = False) -> Encoding:
        """Raises `PhotoError` if the format that the settings name cannot hold this photo."""
        recipe, opaque = settings.recipe, photo.alpha is None
        kind: Any = settings.format
        if kind == "auto":
            kind = "jpeg" if recipe.whole and opaque else "png"
        if kind == "jpeg" and not opaque:
            message = "JPEG cannot hold this photo's transparency; use png, webp or avif"
            raise PhotoError("transparency", message)
        if max(photo.size) > _MAX_SIDES.get(kind, max(photo.size)):
            message = f"{kind} holds sides of up to {_MAX_SIDES[kind]:,} pixels; set max_side"
            raise PhotoError("too_large", message)
        quality = settings.quality or _QUALITIES.get(kind, recipe.quality)
        return cls(photo, kind, recipe.quality, quality, progressive)

    def fetched(self, levels: list[Tensor]) -> Callable[[], bytes]:
        """Copy what the file needs from the device. The function that this returns writes it."""
        if self.format == "jpeg" and not self.progressive:
            on_host = [downloaded(plane) for plane in levels]
            return lambda: write_jpeg(on_host, self.tables, self.photo.size)
        planes = planes_of(levels, self.tables, self.photo.size, smooth=self.format == "png")
        pixels = to_pixels(planes)
        return lambda: self._saved(pixels)

    def _saved(self, pixels: Pixels) -> bytes:
        if self.photo.alpha is not None:
            pixels = np.dstack([pixels, self.photo.alpha])
        image = as_image(pixels)
        if image.mode == "LA" and self.format != "png":
            image = image.convert("RGBA")
        # Pillow lets go of the GIL only when it writes to a real file.
        with tempfile.TemporaryFile() as file:
            image.save(file, self.format, quality=self.quality, progressive=True, exact=True)
            file.seek(0)
            return file.read()


def reopened(data: bytes, photo: Photo) -> Pixels:
    """The pixels (H, W, C) of a file that was written for `photo`, without its alpha."""
    return as_pixels(written_image(data))[..., : photo.pixels.shape[2]]


def written_image(data: bytes) -> Image.Image:
    """A file in one of the formats that are written. `Image.open` would refuse the largest."""
    if data.startswith(b"\xff\xd8"):
        return jpeg.image_of(data)
    if data.startswith(b"\x89PNG"):
        return PngImagePlugin.PngImageFile(io.BytesIO(data))
    if data.startswith(b"RIFF"):
        return WebPImagePlugin.WebPImageFile(io.BytesIO(data))
    return avif_image.opened(data)
