"""Decodes a WebP file, takes it apart into its chunks, and joins them with other metadata."""

from __future__ import annotations

import io
import struct

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ColourTags, for_rgb
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.formats.parts import Parts
from dctshield.photos.formats.samples import rows_of_image
from dctshield.photos.limits import check_size, several_frames, truncated
from dctshield.photos.metadata import Metadata
from dctshield.settings import Settings

_IMAGE = (b"ALPH", b"VP8 ", b"VP8L")
_MARKER = b"dcTS"
# The flags in a `VP8X` chunk, by which a file announces what it holds.
_HAS_PROFILE, _HAS_ALPHA, _HAS_EXIF, _HAS_XMP = 0x20, 0x10, 0x08, 0x04


def decode(data: bytes, settings: Settings) -> Decoded:
    from PIL.WebPImagePlugin import WebPImageFile

    parts = split(data)
    image = WebPImageFile(io.BytesIO(data))
    check_size(image.size, settings)
    if image.is_animated:
        raise several_frames("animated WebP")
    metadata = Metadata.of_info(image.info)
    return Decoded(
        size=image.size,
        rows=rows_of_image(image),
        orientation=metadata.orientation,
        colour=ColourTags(profile=image.info.get("icc_profile", b"")),
        metadata=metadata,
        parts=parts,
    )


def split(data: bytes) -> Parts:
    """The body is the coded transparency, if that is separate, and then the coded image."""
    view, at, end = memoryview(data), 12, 8 + int.from_bytes(data[4:8], "little")
    if len(data) < end:
        raise truncated("WebP")
    found: dict[bytes, memoryview] = {}
    while at + 8 <= end:
        name, size = struct.unpack_from("<4sI", data, at)
        found.setdefault(name, view[at + 8 : at + 8 + size])
        at += 8 + size + size % 2
    body: list[bytes | memoryview] = [
        _chunk(name, content) for name, content in found.items() if name in _IMAGE
    ]
    exif, xmp, profile, marker = (
        bytes(found.get(name, b"")) for name in (b"EXIF", b"XMP ", b"ICCP", _MARKER)
    )
    return Parts(
        format="webp",
        head=b"",
        body=body,
        image_data=body,
        colour=ColourTags(profile=profile),
        metadata=Metadata.of_info({"exif": exif, "xmp": xmp}),
        marker=marker if body else b"",
    )


def join(parts: Parts, profile: bytes | None, metadata: Metadata, marker: bytes) -> bytes:
    width, height, transparent = _canvas(parts.body)
    profile, metadata = for_rgb(profile), metadata.without_iptc()
    xmp = b"".join(metadata.xmp)
    present = {_HAS_PROFILE: profile, _HAS_ALPHA: transparent, _HAS_EXIF: metadata.exif}
    flags = sum(flag for flag, content in (present | {_HAS_XMP: xmp}).items() if content)
    header = struct.pack("<I", flags) + ((width - 1) | (height - 1) << 24).to_bytes(6, "little")
    before = {b"VP8X": header, b"ICCP": profile}
    after = {b"EXIF": metadata.exif, b"XMP ": xmp, _MARKER: marker}
    first, last = ([_chunk(n, c) for n, c in chunks.items() if c] for chunks in (before, after))
    return _chunk(b"RIFF", b"".join([b"WEBP", *first, *parts.body, *last]))


def _canvas(body: list[bytes | memoryview]) -> tuple[int, int, bool]:
    """The width and height in the coded image's own header, and whether it has transparency."""
    if not body:
        raise PhotoError("unsupported", "the WebP file holds no still image")
    coded = body[-1]
    if coded[:4] == b"VP8L":
        bits = int.from_bytes(coded[9:13], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1, bool(bits >> 28 & 1)
    width, height = struct.unpack_from("<HH", coded, 14)
    return width & 0x3FFF, height & 0x3FFF, len(body) > 1


def _chunk(name: bytes, content: bytes | memoryview) -> bytes:
    return struct.pack("<4sI", name, len(content)) + content + bytes(len(content) % 2)
