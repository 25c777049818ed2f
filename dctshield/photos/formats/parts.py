"""A written file taken apart, so that its metadata can change while its image cannot."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from dctshield.photos.colour.profiles import ColourTags
from dctshield.photos.metadata import Metadata


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What is not named here is left behind: other pictures, private blocks, trailing bytes."""

    format: Literal["jpeg", "png", "webp", "avif"]
    #: The start of the file, after which metadata goes.
    head: bytes
    #: The rest of a file that has no metadata.
    body: list[bytes | memoryview] = field(repr=False)
    #: The stretches of the file that decide its samples, to which a marker is bound.
    image_data: list[bytes | memoryview] = field(repr=False)
    colour: ColourTags
    metadata: Metadata
    marker: bytes
