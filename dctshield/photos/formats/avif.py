"""Takes apart an AVIF file as Pillow writes it, and builds one around the same coded image."""

from __future__ import annotations

import struct
from typing import NamedTuple

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ColourTags, for_rgb
from dctshield.photos.formats.boxes import boxes, meta_boxes, properties_of
from dctshield.photos.formats.parts import Parts
from dctshield.photos.metadata import Metadata

#: The marker follows this in a `free` box, which readers pass over.
MARKER_START = b"dctshield\0"

_IMAGE, _EXIF, _XMP = b"av01\0", b"Exif\0", b"mime\0application/rdf+xml\0"
#: The properties that a reader must understand in order to show the image.
_ESSENTIAL = (b"av1C", b"clap", b"irot", b"imir", b"a1op", b"lsel")
_VERSION_0 = bytes(4)


class _Item(NamedTuple):
    #: Its type, an empty name, and for XMP its media type.
    kind: bytes
    content: bytes | memoryview
    #: Its property boxes, joined.
    properties: bytes = b""


def split(data: bytes) -> Parts:
    """The body is the image's properties and coded data, and then those of its transparency."""
    try:
        return _split(data)
    except (LookupError, ValueError, struct.error) as error:
        raise PhotoError("unsupported", "the AVIF file is not laid out as a plain still") from error


def join(parts: Parts, profile: bytes | None, metadata: Metadata, marker: bytes) -> bytes:
    pairs = zip(parts.body[::2], parts.body[1::2], strict=True)
    items = [_Item(_IMAGE, coded, bytes(properties)) for properties, coded in pairs]
    grey = dict(boxes(memoryview(items[0].properties)))[b"av1C"][2] & 0x10
    if profile := profile if grey else for_rgb(profile):
        box = _box(b"colr", b"prof", profile)
        items[0] = items[0]._replace(properties=items[0].properties + box)
    if metadata.exif:
        items.append(_Item(_EXIF, bytes(4) + metadata.exif))
    items += [_Item(_XMP, packet) for packet in metadata.without_iptc().xmp]
    # The length of the description does not depend on the offsets in it.
    start = len(parts.head) + len(_description(items, 0)) + 8
    contents = _box(b"mdat", *(item.content for item in items))
    last = _box(b"free", MARKER_START, marker) if marker else b""
    return b"".join([parts.head, _description(items, start), contents, last])


def _split(data: bytes) -> Parts:
    meta = meta_boxes(data, "AVIF")
    kinds = {int.from_bytes(e[4:6]): bytes(e[8:12]) for _, e in boxes(meta[b"iinf"][6:])}
    contents, primary = _contents(data, meta[b"iloc"]), int.from_bytes(meta[b"pitm"][4:])
    links = list(boxes(meta.get(b"iref", memoryview(b""))[4:]))
    if kinds[primary] != b"av01" or any(kind not in (b"auxl", b"cdsc") for kind, _ in links):
        raise ValueError("a grid, a thumbnail or premultiplied transparency")
    transparency = [int.from_bytes(link[:2]) for kind, link in links if kind == b"auxl"]
    body: list[bytes | memoryview] = []
    profile = b""
    for item in (primary, *transparency):
        kept = []
        for kind, content in properties_of(meta, item):
            if kind == b"colr" and content[:4] != b"nclx":
                profile = bytes(content[4:])
            else:
                kept.append(_box(kind, content))
        body += [b"".join(kept), contents[item]]
    found = {kind: bytes(contents[item]) for item, kind in kinds.items() if kind != b"av01"}
    exif = found.get(b"Exif", b"")
    top = dict(boxes(memoryview(data)))
    free = bytes(top.get(b"free", b""))
    # `MA1B` and `MA1A` tell a reader which of AV1's profiles it needs.
    brands = [brand for brand in (b"MA1B", b"MA1A") if brand in bytes(top[b"ftyp"])]
    return Parts(
        format="avif",
        head=_box(b"ftyp", b"avif\0\0\0\0avifmif1miaf", *brands),
        body=body,
        image_data=body,
        colour=ColourTags(profile=profile),
        metadata=Metadata(exif[4 + int.from_bytes(exif[:4]) :], (found.get(b"mime", b""),)),
        marker=free[len(MARKER_START) :] if free.startswith(MARKER_START) else b"",
    )


def _contents(data: bytes, locations: memoryview) -> dict[int, memoryview]:
    """Each item's bytes, from an `iloc` box that gives each one stretch of the file."""
    if locations[:6] != _VERSION_0 + b"\x44\0":
        raise ValueError("offsets of another width")
    contents = {}
    for item, _, stretches, start, size in struct.iter_unpack(">3H2I", locations[8:]):
        if stretches != 1:
            raise ValueError("an item in several stretches")
        contents[item] = memoryview(data)[start : start + size]
    return contents


def _description(items: list[_Item], start: int) -> bytes:
    """The `meta` box for items whose contents follow each other from the offset `start`."""
    locations, entries, links, associations = [], [], [], []
    properties: list[bytes] = []
    for number, item in enumerate(items, 1):
        locations.append(struct.pack(">3H2I", number, 0, 1, start, len(item.content)))
        start += len(item.content)
        entries.append(_box(b"infe", struct.pack(">B3x2H", 2, number, 0), item.kind))
        if number > 1:
            relation = b"auxl" if item.kind == _IMAGE else b"cdsc"
            links.append(_box(relation, struct.pack(">3H", number, 1, 1)))
        # Crops and turns must come after the properties that describe the image.
        own = sorted(boxes(memoryview(item.properties)), key=lambda box: box[0] in _ESSENTIAL[1:4])
        indices = [
            len(properties) + n | 0x80 * (k in _ESSENTIAL) for n, (k, _) in enumerate(own, 1)
        ]
        properties += [_box(*box) for box in own]
        if own:
            associations.append(struct.pack(">HB", number, len(own)) + bytes(indices))
    count = len(items).to_bytes(2)
    return _box(
        b"meta",
        _VERSION_0,
        _box(b"hdlr", bytes(8), b"pict", bytes(13)),
        _box(b"pitm", _VERSION_0, b"\0\1"),
        _box(b"iloc", _VERSION_0, b"\x44\0", count, *locations),
        _box(b"iinf", _VERSION_0, count, *entries),
        _box(b"iref", _VERSION_0, *links) if links else b"",
        _box(
            b"iprp",
            _box(b"ipco", *properties),
            _box(b"ipma", _VERSION_0, len(associations).to_bytes(4), *associations),
        ),
    )


def _box(kind: bytes, *contents: bytes | memoryview) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, contents)), kind), *contents])
