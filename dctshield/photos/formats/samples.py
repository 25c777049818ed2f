"""Reads strips of grey or RGB samples, with straight alpha, from what a decoder gives."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from dctshield.errors import PhotoError
from dctshield.photos.colour import profiles
from dctshield.photos.colour.rendering import Samples, to_8_bits, to_srgb
from dctshield.photos.limits import truncated

Rows = Callable[[slice], Samples]

#: Colour models by Pillow's names, and the channels of each. Lab's neutral is at half scale.
CHANNELS = {"L": 1, "RGB": 3, "CMYK": 4, "LAB": 3}


class WholeFile(io.BytesIO):
    """Fails on a read past its end, even where the host has set `LOAD_TRUNCATED_IMAGES`."""

    def __init__(self, data: bytes, name: str) -> None:
        super().__init__(data)
        self._name, self._length = name, len(data)

    def read(self, size: int | None = -1) -> bytes:
        # Pillow asks for no more than is left, so at the end it asks for nothing.
        if self.tell() >= self._length:
            raise truncated(self._name)
        return super().read(size)


def rows_of_image(image: Image.Image, profile: bytes = b"") -> Rows:
    """From a Pillow image of 8 bits or fewer."""
    image.load()
    model = {"1": "L", "L": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    mode = model + "A" * image.has_transparency_data

    def stored(span: slice) -> Samples:
        strip = image.crop((0, span.start, image.width, span.stop))
        return np.atleast_3d(np.asarray(strip if strip.mode == mode else strip.convert(mode)))

    return in_rgb(stored, model, profile)


def in_rgb(stored: Rows, model: str, profile: bytes = b"") -> Rows:
    """CMYK and Lab, with or without alpha, come out as 8-bit sRGB. `profile` serves CMYK alone."""
    if model in ("L", "RGB"):
        return stored
    inks = profiles.usable(profile, b"CMYK") if model == "CMYK" else None
    transform = to_srgb(inks, "CMYK") if inks else lambda image: image.convert("RGB")

    def rows(span: slice) -> Samples:
        samples, count = to_8_bits(stored(span)), CHANNELS[model]
        image = Image.merge(model, [Image.fromarray(samples[..., c]) for c in range(count)])
        return np.dstack([np.asarray(transform(image)), samples[..., count:]])

    return rows


def full_scale(samples: Samples, bits: int) -> Samples:
    """Samples of any depth up to 16, stretched to 8 or 16 bits."""
    dtype = np.uint8 if bits <= 8 else np.uint16
    if bits in (8, 16):
        return samples.astype(dtype, copy=False)
    return np.rint(samples * np.float32(np.iinfo(dtype).max / (2**bits - 1))).astype(dtype)


def straight(samples: Samples, matte: Sequence[float] = (0,)) -> Samples:
    """Undoes a blend with the colour `matte`, from 0 to 1. Alpha is the last channel."""
    top, alpha = np.iinfo(samples.dtype).max, samples[..., -1:]
    behind = np.rint(np.array(matte, np.float32) * top)
    colour = behind + (samples[..., :-1] - behind) * top / np.maximum(alpha, 1)
    return np.dstack([np.rint(colour.clip(0, top)).astype(samples.dtype), alpha])


def no_agreed_white() -> PhotoError:
    return PhotoError(
        "unsupported",
        "floating-point, signed and 32-bit samples have no agreed white; "
        "export the image with unsigned integers of at most 16 bits",
    )
