"""Puts a photo's profile and metadata into a finished file, leaving its image data alone."""

from __future__ import annotations

import hashlib
import json

import numpy as np
from numpy.typing import NDArray

from dctshield.photos.formats import jpeg, png
from dctshield.photos.formats.parts import Parts
from dctshield.photos.metadata import Metadata
from dctshield.photos.photo import Photo


def with_metadata(bare: bytes, photo: Photo) -> bytes:
    """A JPEG or PNG with the photo's profile and kept metadata, in place of any that it had.

    For a photo with a mask it also begins the marker, since `with_mark` does not see the photo.
    """
    begun = b"" if photo.mask is None else json.dumps({"mask": mask_digest(photo.mask)}).encode()
    return join(split(bare), photo.profile, photo.metadata, begun)


def mask_digest(mask: NDArray[np.bool_]) -> str:
    return hashlib.sha256(np.packbits(mask).data).hexdigest()


def split(data: bytes) -> Parts:
    return jpeg.split(data) if data.startswith(b"\xff\xd8") else png.split(data)


def join(parts: Parts, profile: bytes | None, metadata: Metadata, marker: bytes) -> bytes:
    container = jpeg if parts.format == "jpeg" else png
    blocks = [*container.blocks(profile, metadata)]
    if marker:
        blocks.append(container.marker_block(marker))
    return b"".join([parts.head, *blocks, *parts.body])
