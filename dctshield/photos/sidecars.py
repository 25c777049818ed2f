"""XMP sidecars: the files beside a photo in which catalogues keep its credit, caption and turn."""

from __future__ import annotations

import dataclasses
from xml.etree.ElementTree import ParseError

from dctshield.errors import PhotoError
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.metadata import packets

#: A sidecar with many brush strokes from Lightroom has a few megabytes.
MAX_SIDECAR_BYTES = 2**24

#: In these formats the image itself holds its turn, and a tag in EXIF or XMP only repeats it.
_NEVER_TURNED = ("HEIC", "AVIF", "JPEG XL")
#: The formats that a sidecar can say it was written for. Any other suffix is a camera RAW's.
_FORMATS = {"JPG": "JPEG", "JPEG": "JPEG", "TIF": "TIFF", "TIFF": "TIFF", "PNG": "PNG"}
_FORMATS |= {"PSD": "PSD", "WEBP": "WebP", "HEIC": "HEIC"}


def with_sidecar(source: Decoded, sidecar: bytes) -> Decoded:
    """The decoded photo with its sidecar's metadata, and its orientation where that applies.

    A damaged sidecar fails the photo, since it may have held a turn or an opt-out.
    """
    if len(sidecar) > MAX_SIDECAR_BYTES:
        message = f"the sidecar has {len(sidecar):,} bytes; the limit is {MAX_SIDECAR_BYTES:,}"
        raise PhotoError("sidecar_unreadable", message)
    if not sidecar.strip():
        return source
    try:
        properties = packets.parse_one(sidecar, packets.Prefixes())
    except (ParseError, ValueError, LookupError) as error:
        message = f"the sidecar is not sound XMP ({error}); save it again, or remove it"
        raise PhotoError("sidecar_unreadable", message) from error
    return dataclasses.replace(
        source,
        orientation=_orientation(properties, source) or source.orientation,
        metadata=dataclasses.replace(source.metadata, sidecar=sidecar),
    )


def _orientation(properties: packets.Properties, source: Decoded) -> int | None:
    def text(name: str) -> str:
        element = properties.get(packets.qualified(name))
        return "" if element is None else (element.text or "").strip()

    def number(*names: str) -> int:
        return next((int(t) for t in map(text, names) if t.isdecimal() and len(t) < 10), 0)

    orientation = number("tiff:Orientation")
    if source.format in _NEVER_TURNED or not 1 <= orientation <= 8:
        return None
    # `a.xmp` lies beside both `a.cr2` and an `a.jpg` that was exported from it, upright already.
    suffix = text("photoshop:SidecarForExtension").upper()
    if suffix and _FORMATS.get(suffix, "RAW") != source.format:
        return None
    width = number("tiff:ImageWidth", "exif:PixelXDimension")
    height = number("tiff:ImageLength", "exif:PixelYDimension")
    other_shape = width and height and (width - height) * (source.size[0] - source.size[1]) < 0
    return None if other_shape else orientation
