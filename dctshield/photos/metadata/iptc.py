"""The metadata policy for IPTC, and the Photoshop resources in which it travels."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from dctshield.photos.metadata.leaks import leaks
from dctshield.photos.metadata.twins import TWINS, Keeps, Twin, decoded

_RESOURCE = b"8BIM\x04\x04"
_CHARACTER_SET, _VERSION = (1, 90), (2, 0)
# Author, the author's job title, credit, source, copyright and contact.
_CREDIT = {(2, n) for n in (80, 85, 110, 115, 116, 118)}
# Also title, keywords, dates, headline, caption and its writer.
_SAFE = _CREDIT | {(2, n) for n in (5, 25, 55, 60, 62, 63, 105, 120, 122)}
# The other text fields, less the rasterised caption (125) and the orientation (131). Previews are
# 200 to 202, and the later records hold whole files.
_ALL = {(2, n) for n in range(1, 200)} - {(2, 125), (2, 131)}
_KEPT = {"credit": _CREDIT, "safe": _SAFE, "all": _ALL}
_TWINS = {(2, twin.iptc): twin for twin in TWINS if twin.iptc}


def from_resources(resources: bytes) -> bytes:
    """The IPTC records among Photoshop's resources, which also hold thumbnails."""
    at = 0
    while at + 12 <= len(resources):
        size_at = at + 6 + (resources[at + 6] + 2 & ~1)
        size = int.from_bytes(resources[size_at : size_at + 4])
        if resources.startswith(_RESOURCE, at):
            return resources[size_at + 4 : size_at + 4 + size]
        at = size_at + 4 + size + size % 2
    return b""


def as_resources(records: bytes) -> bytes:
    return _RESOURCE + struct.pack(">HI", 0, len(records)) + records + bytes(len(records) % 2)


def filtered(records: bytes, policy: str, keeps: Keeps) -> bytes:
    """The records to publish; empty if nothing is kept."""
    wanted = _KEPT[policy] | {_CHARACTER_SET, _VERSION}
    kept = [(key, value) for key, value in _fields(records) if key in wanted and not leaks(value)]
    kept = [(k, value) for k, value in kept if k not in _TWINS or keeps(_TWINS[k], decoded(value))]
    if all(key in (_CHARACTER_SET, _VERSION) for key, _ in kept):
        return b""
    return b"".join(struct.pack(">BBBH", 0x1C, *key, len(value)) + value for key, value in kept)


def texts_of(records: bytes) -> dict[Twin, list[str]]:
    """The values of the fields that XMP has too."""
    texts: dict[Twin, list[str]] = {}
    for key, value in _fields(records):
        if key in _TWINS:
            texts.setdefault(_TWINS[key], []).append(decoded(value))
    return texts


def _fields(records: bytes) -> Iterator[tuple[tuple[int, int], bytes]]:
    at = 0
    while at + 5 <= len(records) and records[at] == 0x1C:
        record, number, size = struct.unpack_from(">BBH", records, at + 1)
        at += 5
        if size & 0x8000:  # The length of a length: no text field is that long.
            width = size & 0x7FFF
            size = width + int.from_bytes(records[at : at + width])
        elif at + size <= len(records):
            yield (record, number), records[at : at + size]
        at += size
