"""Reads strips of grey or RGB samples, with straight alpha, from a Pillow image of any mode."""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFile

from dctshield.errors import PhotoError
from dctshield.photos.colour import profiles
from dctshield.photos.colour.rendering import Samples, to_srgb

Rows = Callable[[slice], Samples]


def rows_of(image: Image.Image, profile: bytes = b"") -> Rows:
    """`profile` is used here only for CMYK, which comes out as sRGB."""
    if image.mode in ("F", "I"):
        raise PhotoError(
            "unsupported",
            "floating-point, signed and 32-bit samples have no agreed white; "
            "export the image with 8 or 16 bits",
        )
    image.load()
    inks = profiles.usable(profile, b"CMYK") if image.mode == "CMYK" else None
    transform = to_srgb(inks, "CMYK") if inks else None
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" if image.has_transparency_data else ""

    def rows(span: slice) -> Samples:
        strip = image.crop((0, span.start, image.width, span.stop))
        if image.mode.startswith("I;16"):
            return np.asarray(strip, np.uint16)[..., None]
        if transform:
            strip = transform(strip)
        elif strip.mode != mode:
            strip = strip.convert(mode)
        return np.atleast_3d(np.asarray(strip))

    return rows


def with_low_bytes(high: Rows, unread: ImageFile.ImageFile) -> Rows:
    """16-bit RGB, of which Pillow keeps the high bytes. The other byte order yields the rest."""
    native = "L" if sys.byteorder == "little" else "B"

    def swapped(layout: str) -> str:
        return layout[:-1] + {"L": "B", "B": "L"}[layout[-1].replace("N", native)]

    for index, tile in enumerate(unread.tile):
        args = tile.args
        if isinstance(args, str):
            unread.tile[index] = tile._replace(args=swapped(args))
        elif args:
            unread.tile[index] = tile._replace(args=(swapped(str(args[0])), *args[1:]))
    low = rows_of(unread)
    return lambda span: high(span).astype(np.uint16) << 8 | low(span)


def with_colour_key(rows: Rows, key: int | tuple[int, ...]) -> Rows:
    """16-bit samples with alpha, where one colour stands for transparency."""

    def keyed(span: slice) -> Samples:
        samples = rows(span)
        opaque = (samples != key).any(axis=-1, keepdims=True)
        return np.concatenate([samples, opaque * np.uint16(65535)], axis=-1)

    return keyed
