"""Decodes a JPEG file, takes it apart into its segments, and makes those that hold metadata."""

from __future__ import annotations

import itertools
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator

from PIL import Image

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ColourTags
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.formats.parts import Parts
from dctshield.photos.formats.samples import rows_of_image
from dctshield.photos.limits import check_size, truncated
from dctshield.photos.metadata import Metadata, iptc, packets
from dctshield.settings import Settings

_START, _END, _SCAN, _COMMENT = 0xD8, 0xD9, 0xDA, 0xFE
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAMES = {0xC0, 0xC1}, {0xC2, 0xCA}
#: Pillow's modes, by the number of a frame's components.
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_NEXT_SEGMENT = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_END_MARKER = b"\xff\xd9"
#: Coded data that would continue any scan, through any restart marker.
_MORE = b"".join(bytes([*range(0x55, 256), code]) for code in (*range(0xD0, 0xD8), _END))
_MOST_BYTES = 65_533
#: Each scan is a pass over the whole image, however few bytes it has. Encoders write about ten.
_MOST_SCANS = 200

_Block = tuple[int, bytes]
_JFIF = 0xE0, b"JFIF\0"
_EXIF = 0xE1, b"Exif\0\0"
_XMP = 0xE1, b"http://ns.adobe.com/xap/1.0/\0"
_MORE_XMP = 0xE1, b"http://ns.adobe.com/xmp/extension/\0"
_PROFILE = 0xE2, b"ICC_PROFILE\0"
_RESOURCES = 0xED, b"Photoshop 3.0\0"
_ADOBE = 0xEE, b"Adobe"
_MARKER = 0xEF, b"dctshield\0"
_TEXT = _COMMENT, b""
_BLOCKS = (_JFIF, _EXIF, _XMP, _MORE_XMP, _PROFILE, _RESOURCES, _ADOBE, _MARKER, _TEXT)


def decode(data: bytes, settings: Settings) -> Decoded:
    _, size = _frame(data)
    check_size(size, settings)
    parts = split(data)
    codes, stream = [segment[1] for segment in parts.body], b"".join([parts.head, *parts.body])
    ended = codes[-1] == _END
    # Recovery tools fill what they lost with zeros, which would decode. A scan may end in a few.
    stream = stream[:-2] if ended else stream[: len(stream.rstrip(b"\0")) + 2].rstrip(b"\xff")
    # At an early end marker libjpeg paints the rest grey. Without one, it asks for more data.
    one_scan = codes.count(_SCAN) == 1 and not _SEQUENTIAL_FRAMES.isdisjoint(codes)
    image = image_of(stream + (bytes(16) if one_scan else _END_MARKER))
    # The last scan is whole if more data would change nothing.
    if not ended and zlib.crc32(image_of(stream + _MORE).tobytes()) != zlib.crc32(image.tobytes()):
        raise truncated("JPEG")
    return Decoded.of_parts(parts, size, rows_of_image(image, parts.colour.profile))


def image_of(data: bytes) -> Image.Image:
    """The file's pixels, with no limit on their number. Pillow's JPEG plugin has one of its own."""
    mode, size = _frame(data)
    # Adobe's programs store inks inverted, and other writers follow them.
    return Image.frombytes(mode, size, data, "jpeg", "CMYK;I" if mode == "CMYK" else mode, "")


def _frame(data: bytes) -> tuple[str, tuple[int, int]]:
    """The mode and the (width, height) that the file declares."""
    for code, segment in _segments(data):
        if code in _FRAMES and len(segment) >= 10:
            depth, height, width, components = struct.unpack_from(">BHHB", segment, 4)
            if depth != 8:
                raise PhotoError("unsupported", f"{depth}-bit JPEG is not read")
            if components not in _MODES:
                raise PhotoError("corrupt", f"the JPEG file declares {components} components")
            return _MODES[components], (width, height)
    raise PhotoError("corrupt", "the JPEG file has no frame header")


def split(data: bytes) -> Parts:
    """The file's first picture. Gain maps, stereo pairs and videos all follow its end."""
    body: list[bytes | memoryview] = []
    found: defaultdict[_Block, list[bytes]] = defaultdict(list)
    for code, segment in _segments(data):
        if code < 0xE0:
            body.append(segment)
        for block in _BLOCKS:
            if code == block[0] and segment[4 : 4 + len(block[1])] == block[1]:
                found[block].append(bytes(segment[4 + len(block[1]) :]))
    if sum(segment[1] == _SCAN for segment in body) > _MOST_SCANS:
        raise PhotoError("too_large", f"the JPEG file has more than {_MOST_SCANS} scans")
    # These two say how to read the components. Their fixed fields are kept, without a thumbnail.
    jfif = [_segment(_JFIF, fields[:7].ljust(9, b"\0")) for fields in found[_JFIF][:1]]
    body[:0] = [_segment(_ADOBE, fields[:7]) for fields in found[_ADOBE][-1:]]
    more_xmp = b"".join(piece[40:] for piece in sorted(found[_MORE_XMP]))
    # Some writers give every piece the same number, and then the file's order holds.
    profile = b"".join(piece[2:] for piece in sorted(found[_PROFILE], key=lambda p: p[:1]))
    return Parts(
        format="jpeg",
        head=b"".join([data[:2], *jfif]),
        body=body,
        image_data=body,
        colour=ColourTags(profile=profile),
        metadata=Metadata(
            exif=b"".join(found[_EXIF][:1]),
            xmp=(*found[_XMP], more_xmp),
            iptc=iptc.from_resources(b"".join(found[_RESOURCES])),
            texts={"Comment": b"\n".join(found[_TEXT]).decode(errors="replace")},
            dpi=_dpi(b"".join(found[_JFIF][:1])),
        ),
        marker=b"".join(found[_MARKER][:1]),
    )


def join(parts: Parts, profile: bytes | None, metadata: Metadata, marker: bytes) -> bytes:
    head = parts.head
    if len(head) > 2:  # It has a JFIF segment, which states a resolution or square pixels.
        unit, dpi = (1, metadata.dpi) if metadata.dpi else (0, (1, 1))
        head = head[:13] + struct.pack(">BHH", unit, *(max(1, round(n)) for n in dpi)) + head[18:]
    last = _segment(_MARKER, marker) if marker else b""
    return b"".join([head, *_blocks(profile, metadata), last, *parts.body])


def _dpi(jfif: bytes) -> tuple[float, float] | None:
    unit, across, down = struct.unpack_from(">BHH", jfif.ljust(7, b"\0"), 2)
    if unit == 2:  # Whole pixels to the centimetre: 118 stands for 300 to the inch.
        return round(across * 2.54), round(down * 2.54)
    return (across, down) if unit == 1 else None


def _blocks(profile: bytes | None, metadata: Metadata) -> Iterator[bytes]:
    if metadata.exif:
        yield _segment(_EXIF, metadata.exif)
    for packet in metadata.xmp:
        room = _MOST_BYTES - len(_XMP[1])
        main, more, name = (
            packets.divided(packet, room) if len(packet) > room else (packet, b"", b"")
        )
        yield _segment(_XMP, main)
        for at, piece in _pieces(more):
            yield _segment(_MORE_XMP, name + struct.pack(">II", len(more), at) + piece)
    pieces = _pieces(profile or b"")
    for number, (_, piece) in enumerate(pieces, 1):
        yield _segment(_PROFILE, bytes([number, len(pieces)]) + piece)
    if metadata.iptc:
        for _, piece in _pieces(iptc.as_resources(metadata.iptc)):
            yield _segment(_RESOURCES, piece)


def _segments(data: bytes) -> Iterator[tuple[int, memoryview]]:
    """Each segment whole, a scan with its coded data, up to the first picture's end.

    That is its end marker or, as phones save panoramas, the end of the last scan that it needs.
    """
    view, at, progressive = memoryview(data), 2, False
    awaited: set[tuple[int, int]] | None = None  # each component's coefficients
    while (found := _NEXT_SEGMENT.search(data, at)) and found[0][1] != _START:
        start, code = found.start(), found[0][1]
        if code == _END:
            yield code, view[start : start + 2]
            return
        if awaited == set() and code < 0xE0:
            return
        at = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        if code in _FRAMES:
            progressive = code in _PROGRESSIVE_FRAMES
            awaited = set(itertools.product(data[start + 10 : at : 3][:4], range(64))) or None
        elif code == _SCAN:
            if awaited and at <= len(data):
                first, last, bits = data[at - 3 : at] if progressive else (0, 63, 0)
                finished = () if bits & 15 else range(first, last + 1)
                awaited -= set(itertools.product(data[start + 5 : at - 3 : 2][:4], finished))
            after = _NEXT_SEGMENT.search(data, at)
            at = after.start() if after else len(data)
        yield code, view[start:at]
    if awaited != set():
        raise truncated("JPEG")


def _segment(block: _Block, content: bytes) -> bytes:
    code, name = block
    return struct.pack(">BBH", 0xFF, code, 2 + len(name) + len(content)) + name + content


def _pieces(content: bytes, size: int = 65_400) -> list[tuple[int, bytes]]:
    return [(at, content[at : at + size]) for at in range(0, len(content), size)]
