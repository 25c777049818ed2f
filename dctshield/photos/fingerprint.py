"""Digests by which a picture is known, whatever its file's name and metadata."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import NamedTuple

from dctshield.photos.colour.rendering import to_8_bits
from dctshield.photos.formats.decoded import Decoded, strips


class Fingerprint(NamedTuple):
    """Archives store these, so no release may change how they are worked out."""

    #: Of the stored grey or colour samples. Only another encoding or an edit changes it.
    picture: str
    #: Of all that decides the protected pixels: also transparency, orientation and colour space.
    rendering: str


def fingerprint_of(source: Decoded) -> Fingerprint:
    """No setting affects it, so it holds across runs with different ones."""
    source = dataclasses.replace(source, rows=source.fingerprint_rows or source.rows)
    channels = 1 if source.grey else 3
    picture = hashlib.sha256(repr((*source.size, channels)).encode())
    rendering = hashlib.sha256()
    for strip in strips(*source.size):
        samples = to_8_bits(source.rows(strip))
        picture.update(samples[..., :channels].tobytes())
        rendering.update(samples[..., channels:].tobytes())
    colour = source.colour
    tags = (source.orientation or 1, colour.codes, colour.gamma, colour.chromaticities)
    rendering.update(picture.digest() + repr(tags).encode() + colour.profile)
    return Fingerprint(picture.hexdigest(), rendering.hexdigest())
