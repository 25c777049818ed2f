"""Reads the boxes of which HEIC, AVIF and JPEG XL files are built."""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np

from dctshield.photos.limits import truncated

Box = tuple[bytes, memoryview]


def boxes(data: memoryview, name: str = "HEIF") -> Iterator[Box]:
    """The kind and content of each box in an ISO base media file, or in one of its boxes."""
    at = 0
    while at + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        start = at + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        end = at + size if size else len(data)
        if end > len(data) and kind in (b"ftyp", b"meta", b"mdat"):
            raise truncated(name)
        if end < start:
            return
        yield kind, data[start:end]
        at = end


def meta_boxes(data: bytes, name: str = "HEIF") -> dict[bytes, memoryview]:
    """The boxes that describe a file's items: its images and their metadata."""
    meta = dict(boxes(memoryview(data), name)).get(b"meta")
    return dict(boxes(meta[4:])) if meta else {}


def properties_of(meta: dict[bytes, memoryview], item: int) -> list[Box]:
    """The properties of one item, such as its size and its colour space."""
    lists = dict(boxes(meta[b"iprp"]))
    every, links = list(boxes(lists[b"ipco"])), lists[b"ipma"]
    item_bytes, index_bytes = 4 if links[0] else 2, 2 if links[3] & 1 else 1
    own: list[Box] = []
    at = 8
    while at + item_bytes < len(links):
        start = at + item_bytes + 1
        end = start + links[start - 1] * index_bytes
        if int.from_bytes(links[at : start - 1]) == item:
            indices = np.frombuffer(links[start:end], f">u{index_bytes}")
            indices = indices % 2 ** (8 * index_bytes - 1)  # The top bit means "essential".
            own += [every[index - 1] for index in indices.tolist() if index]
        at = end
    return own
