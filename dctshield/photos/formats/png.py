"""Decodes a PNG file, takes it apart into its chunks, and makes the chunks that hold metadata."""

from __future__ import annotations

import contextlib
import logging
import struct
import zlib
from collections.abc import Iterator

import imagecodecs
import numpy as np

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import SRGB_CODES, ColourTags
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.formats.parts import Parts
from dctshield.photos.limits import check_size, several_frames, truncated
from dctshield.photos.metadata import Metadata, iptc
from dctshield.photos.metadata.twins import decoded
from dctshield.settings import Settings

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEAD_BYTES = 33
_IMAGE = (b"PLTE", b"tRNS", b"IDAT", b"IEND")
#: Ancillary, private, and to be dropped by an editor that changes the image.
_MARKER = b"dcTS"
_XMP = "XML:com.adobe.xmp"
#: ImageMagick's and ExifTool's way to hold JPEG's blocks, as hex.
_HEX = "Raw profile type "
_INCH = 0.0254
_MOST_INFLATED_BYTES = 64 * 2**20

# libpng says this of every interlaced file, and then reads it rightly.
logging.getLogger("imagecodecs").addFilter(lambda r: "Interlace handling" not in r.getMessage())


def decode(data: bytes, settings: Settings) -> Decoded:
    if len(data) < _HEAD_BYTES:
        raise truncated("PNG")
    if data[12:16] == b"CgBI":
        raise PhotoError("unsupported", "Apple's CgBI variant of PNG is not read")
    if not data.startswith(_SIGNATURE + b"\0\0\0\x0dIHDR"):
        raise PhotoError("corrupt", "the PNG file's header is damaged")
    check_size(size := struct.unpack_from(">II", data, 16), settings)
    parts = split(data)
    bare = b"".join([parts.head, *parts.body, _chunk(b"IEND", b"")])
    samples = np.atleast_3d(imagecodecs.png_decode(bare))
    return Decoded.of_parts(parts, size, lambda span: samples[span])


def split(data: bytes) -> Parts:
    body: list[bytes | memoryview] = []
    image_data: list[bytes | memoryview] = [data[:_HEAD_BYTES]]
    found: dict[bytes, bytes] = {}
    texts: dict[str, bytes] = {}
    room = _MOST_INFLATED_BYTES
    for name, chunk in _chunks(data):
        content = chunk[8:-4]
        if name in _IMAGE:
            if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
                raise PhotoError("corrupt", f"the PNG file's {name.decode()} fails its checksum")
            body.append(_chunk(name, b"") if name == b"IEND" else chunk)
            image_data.append(content if name == b"IDAT" else chunk)
        elif name == b"fdAT":
            raise several_frames("animated PNG")
        elif name in (b"tEXt", b"zTXt", b"iTXt", b"iCCP"):
            with contextlib.suppress(zlib.error, ValueError):
                keyword, text = _unpack(name, bytes(content), room)
                room = max(1, room - len(text))
                if name == b"iCCP":
                    found[name] = text
                else:
                    texts[keyword] = text
        else:
            found.setdefault(name, bytes(content))
    # A missing end marker loses nothing if all the rows are there, as the decoder will tell.
    names = {bytes(chunk[4:8]) for chunk in body}
    if b"IEND" not in names and (b"IDAT" not in names or b"acTL" in found):
        raise truncated("PNG")
    return Parts(
        format="png",
        head=data[:_HEAD_BYTES],
        body=body,
        image_data=image_data,
        colour=_colour(found),
        metadata=_metadata(found, texts),
        marker=found.get(_MARKER, b""),
    )


def join(parts: Parts, profile: bytes | None, metadata: Metadata, marker: bytes) -> bytes:
    last = _chunk(_MARKER, marker) if marker else b""
    return b"".join([parts.head, *_blocks(profile, metadata), last, *parts.body])


def _blocks(profile: bytes | None, metadata: Metadata) -> Iterator[bytes]:
    if metadata.dpi:
        per_metre = (max(1, round(dpi / _INCH)) for dpi in metadata.dpi)
        yield _chunk(b"pHYs", struct.pack(">IIB", *per_metre, 1))
    if profile:
        yield _chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(profile))
    if metadata.exif:
        yield _chunk(b"eXIf", metadata.exif)
    for packet in metadata.xmp:
        yield _chunk(b"iTXt", _XMP.encode() + bytes(5) + packet)
    if metadata.iptc:
        resources = iptc.as_resources(metadata.iptc)
        lines = resources.hex("\n", -36)
        yield _chunk(b"tEXt", f"{_HEX}iptc\0\nIPTC profile\n{len(resources):8}\n{lines}\n".encode())


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    view, at, name = memoryview(data), _HEAD_BYTES, b""
    while name != b"IEND":
        name, end = data[at + 4 : at + 8], at + 12 + int.from_bytes(data[at : at + 4])
        if end > len(data) or name == bytes(4):
            return
        yield name, view[at:end]
        at = end


def _chunk(name: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)


def _unpack(name: bytes, content: bytes, room: int) -> tuple[str, bytes]:
    keyword, _, text = content.partition(b"\0")
    deflated = name != b"tEXt"
    if name == b"iTXt":
        deflated = text.startswith(b"\1")
        _, _, text = text[2:].split(b"\0", 2)
    elif deflated:
        text = text[1:]
    if deflated:
        text = zlib.decompressobj().decompress(text, room)
    return keyword.decode("latin-1"), text


def _colour(found: dict[bytes, bytes]) -> ColourTags:
    if len(codes := found.get(b"cICP", b"")) == 4:
        return ColourTags(codes=(codes[0], codes[1]))
    profile = found.get(b"iCCP", b"")
    if b"sRGB" in found:
        return ColourTags(profile=profile, codes=SRGB_CODES)
    gamma = int.from_bytes(found.get(b"gAMA", b"")[:4])
    points = found.get(b"cHRM", b"")
    xy = tuple(n / 1e5 for n in struct.unpack(">8I", points)) if len(points) == 32 else None
    return ColourTags(profile=profile, gamma=1e5 / gamma if gamma else None, chromaticities=xy)


def _metadata(found: dict[bytes, bytes], texts: dict[str, bytes]) -> Metadata:
    def from_hex(kind: str) -> bytes:
        try:
            return bytes.fromhex(texts.pop(_HEX + kind, b"").split(b"\n", 3)[-1].decode())
        except ValueError:
            return b""

    exif, density = found.get(b"eXIf"), found.get(b"pHYs", b"")
    # Whole pixels to the metre are good to a tenth of a pixel to the inch. Unit 0 has no length.
    across, down, unit = struct.unpack(">IIB", density) if len(density) == 9 else (0, 0, 0)
    records = from_hex("iptc") or from_hex("8bim")
    return Metadata(
        exif=(exif or from_hex("exif") or from_hex("APP1")).removeprefix(b"Exif\0\0"),
        xmp=(texts.pop(_XMP, b""), from_hex("xmp")),
        iptc=records if records.startswith(b"\x1c") else iptc.from_resources(records),
        texts={keyword: decoded(value) for keyword, value in texts.items()},
        dpi=(round(across * _INCH, 1), round(down * _INCH, 1)) if unit == 1 else None,
    )
