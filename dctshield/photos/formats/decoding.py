"""Decodes a file by its content, checking the limits from its header first.

Pillow's plugins are called directly. `Image.open` would apply Pillow's own pixel limit, which is
below a phone's 200 MP and can only be raised for the whole process.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import struct
import zlib
from collections.abc import Callable, Iterator

from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ADOBE_RGB, ColourTags
from dctshield.photos.formats import heif, jpeg, png, raw, tiff
from dctshield.photos.formats.pillow_rows import Rows, rows_of, with_colour_key, with_low_bytes
from dctshield.photos.formats.signatures import identify
from dctshield.photos.formats.source import Source
from dctshield.photos.limits import check_bytes, check_size, several_frames, truncated
from dctshield.photos.metadata import Metadata, exif
from dctshield.settings import Settings

#: How decoders say that a file is damaged.
_DAMAGE = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError),
    *(LookupError, TypeError, ArithmeticError, AttributeError, struct.error, zlib.error),
)


def decode(data: bytes, settings: Settings) -> Source:
    check_bytes(data, settings)
    name = identify(data)
    with decoder_errors(name):
        source = _DECODERS[name](data, settings)
    if name in ("JPEG", "TIFF") and exif.says_adobe_rgb(source.metadata.exif):
        colour = dataclasses.replace(source.colour, gamma=563 / 256, chromaticities=ADOBE_RGB)
        return dataclasses.replace(source, colour=colour)
    return source


@contextlib.contextmanager
def decoder_errors(name: str = "image") -> Iterator[None]:
    """Turns whatever a decoder raises into a `PhotoError`."""
    try:
        yield
    except MemoryError as error:
        raise PhotoError("out_of_memory", f"too little memory to decode the {name} file") from error
    except Image.DecompressionBombError as error:
        message = f"Pillow's Image.MAX_IMAGE_PIXELS also limits {name} files: {error}"
        raise PhotoError("too_large", message) from error
    except _DAMAGE as error:
        if "truncated" in str(error).lower():
            raise truncated(name) from error
        raise PhotoError("corrupt", f"the {name} file is damaged: {error}") from error


class _Whole(io.BytesIO):
    """Fails on a read past its end, even where the host has set `LOAD_TRUNCATED_IMAGES`."""

    def __init__(self, data: bytes, name: str) -> None:
        super().__init__(data)
        self._name = name

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        if size and not content:
            raise truncated(self._name)
        return content


def _jpeg(data: bytes, settings: Settings) -> Source:
    check_size(jpeg.declared_size(data), settings)
    parts = jpeg.split(data)
    # At an early end marker libjpeg paints the rest grey. Without one, it asks for more data.
    body = [*parts.body[:-1], bytes(16)] if parts.one_scan else parts.body
    image = JpegImagePlugin.JpegImageFile(_Whole(b"".join([parts.head, *body]), "JPEG"))
    check_size(image.size, settings)
    return Source(
        size=image.size,
        rows=rows_of(image, parts.colour.profile),
        orientation=parts.metadata.orientation,
        colour=parts.colour,
        metadata=parts.metadata,
        parts=parts,
    )


def _png(data: bytes, settings: Settings) -> Source:
    check_size(png.declared_size(data), settings)
    parts = png.split(data)
    png.check_rows(parts)

    def opened() -> PngImagePlugin.PngImageFile:
        return PngImagePlugin.PngImageFile(io.BytesIO(b"".join([parts.head, *parts.body])))

    image, deep, grey = opened(), data[24] == 16, data[25] in (0, 4)
    key = image.info.pop("transparency", None) if deep else None
    if grey and data[24] in (2, 4) and "transparency" in image.info:
        # Pillow scales these samples to 8 bits, and not the one that stands for transparency.
        levels = 2 ** data[24] - 1
        image.info["transparency"] = (image.info["transparency"] & levels) * 255 // levels
    high = rows = rows_of(image)

    def exact_rows() -> Rows:
        again = opened()
        again.info.pop("transparency", None)
        return with_low_bytes(high, again)

    if key is not None:
        rows = with_colour_key(high if grey else exact_rows(), key)
    elif grey and image.mode == "RGBA":  # Pillow's mode for 16-bit grey with alpha
        rows = lambda span: high(span)[..., 2:]  # noqa: E731
    return Source(
        size=image.size,
        rows=rows,
        orientation=parts.metadata.orientation,
        deep=deep,
        exact_rows=exact_rows if deep and not grey and key is None else None,
        colour=parts.colour,
        metadata=parts.metadata,
        parts=parts,
    )


def _webp(data: bytes, settings: Settings) -> Source:
    from PIL.WebPImagePlugin import WebPImageFile

    if len(data) < 8 + int.from_bytes(data[4:8], "little"):
        raise truncated("WebP")
    image = WebPImageFile(io.BytesIO(data))
    check_size(image.size, settings)
    if image.is_animated:
        raise several_frames("animated WebP")
    metadata = heif.metadata_in(image.info)
    return Source(
        size=image.size,
        rows=rows_of(image),
        orientation=metadata.orientation,
        colour=ColourTags(profile=image.info.get("icc_profile", b"")),
        metadata=metadata,
    )


def _gif(data: bytes, settings: Settings) -> Source:
    image = GifImagePlugin.GifImageFile(_Whole(data, "GIF"))
    check_size(image.size, settings)
    # A second look, since a missing trailer after a whole frame loses nothing.
    if GifImagePlugin.GifImageFile(io.BytesIO(data)).is_animated:
        raise several_frames("animated GIF")
    comment = image.info.get("comment", b"").decode(errors="replace")
    return Source(
        size=image.size, rows=rows_of(image), metadata=Metadata(texts={"Comment": comment})
    )


def _bmp(data: bytes, settings: Settings) -> Source:
    image = BmpImagePlugin.BmpImageFile(_Whole(data, "BMP"))
    check_size(image.size, settings)
    profile = b""
    if data[14] == 124 and data[70:74] == b"DEBM":  # version 5, with a profile embedded
        start, size = struct.unpack_from("<II", data, 126)
        profile = data[14 + start : 14 + start + size]
    return Source(size=image.size, rows=rows_of(image), colour=ColourTags(profile=profile))


_DECODERS: dict[str, Callable[[bytes, Settings], Source]] = {
    "JPEG": _jpeg,
    "PNG": _png,
    "TIFF": tiff.decode,
    "WebP": _webp,
    "GIF": _gif,
    "BMP": _bmp,
    "AVIF": heif.decode_avif,
    "HEIC": heif.decode_heic,
    "RAW": raw.decode,
}
