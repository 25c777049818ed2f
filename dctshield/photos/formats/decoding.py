"""Decodes a file by its content, checking the limits from its header first.

No format is read with `Image.open`. It would apply Pillow's own pixel limit, which is below a
phone's 200 MP and can only be raised for the whole process.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator

from PIL import BmpImagePlugin, GifImagePlugin, Image

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ADOBE_RGB, ColourTags
from dctshield.photos.formats import heif, jpeg, jxl, png, psd, raw, tiff, webp
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.formats.samples import WholeFile, rows_of_image
from dctshield.photos.formats.signatures import identify
from dctshield.photos.limits import check_bytes, check_size, several_frames, truncated
from dctshield.photos.metadata import Metadata, exif
from dctshield.settings import Settings

#: How decoders say that a file is damaged.
_DAMAGE = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError),
    *(LookupError, TypeError, ArithmeticError, AttributeError, struct.error, zlib.error),
)
#: How Pillow and libpng say that it ends early.
_CUT_SHORT = re.compile("truncated|not enough image data", re.I)


def decode(data: bytes, settings: Settings) -> Decoded:
    check_bytes(data, settings)
    name = identify(data)
    with decoder_errors(name):
        source = dataclasses.replace(_DECODERS[name](data, settings), format=name)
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
        if _CUT_SHORT.search(str(error)):
            raise truncated(name) from error
        raise PhotoError("corrupt", f"the {name} file is damaged: {error}") from error


def _gif(data: bytes, settings: Settings) -> Decoded:
    image = GifImagePlugin.GifImageFile(WholeFile(data, "GIF"))
    check_size(image.size, settings)
    # A second look, since a missing trailer after a whole frame loses nothing.
    if GifImagePlugin.GifImageFile(io.BytesIO(data)).is_animated:
        raise several_frames("animated GIF")
    comment = image.info.get("comment", b"").decode(errors="replace")
    return Decoded(
        size=image.size, rows=rows_of_image(image), metadata=Metadata(texts={"Comment": comment})
    )


def _bmp(data: bytes, settings: Settings) -> Decoded:
    image = BmpImagePlugin.BmpImageFile(WholeFile(data, "BMP"))
    check_size(image.size, settings)
    profile = b""
    if data[14] == 124 and data[70:74] == b"DEBM":  # version 5, with a profile embedded
        start, size = struct.unpack_from("<II", data, 126)
        profile = data[14 + start : 14 + start + size]
    across, down = image.info.get("dpi", (0, 0))
    return Decoded(
        size=image.size,
        rows=rows_of_image(image),
        colour=ColourTags(profile=profile),
        metadata=Metadata(dpi=(round(across, 1), round(down, 1))),
    )


_DECODERS: dict[str, Callable[[bytes, Settings], Decoded]] = {
    "JPEG": jpeg.decode,
    "PNG": png.decode,
    "TIFF": tiff.decode,
    "WebP": webp.decode,
    "GIF": _gif,
    "BMP": _bmp,
    "AVIF": heif.decode_avif,
    "HEIC": heif.decode_heic,
    "JPEG XL": jxl.decode,
    "PSD": psd.decode,
    "RAW": raw.decode,
}
