"""Puts a photo's profile and metadata into a finished file, leaving its image data alone."""

from __future__ import annotations

import hashlib
import json

import numpy as np
from numpy.typing import NDArray

from dctshield.errors import PhotoError
from dctshield.photos.formats import avif, jpeg, png, webp
from dctshield.photos.formats.parts import Parts
from dctshield.photos.formats.signatures import identify
from dctshield.photos.metadata import Metadata
from dctshield.photos.photo import Photo

_CONTAINERS = {"jpeg": jpeg, "png": png, "webp": webp, "avif": avif}


def with_metadata(bare: bytes, photo: Photo) -> bytes:
    """A written file with the photo's profile and kept metadata, in place of any that it had.

    For a photo with a mask it also begins the marker, since `with_mark` does not see the photo.
    """
    begun = b"" if photo.mask is None else json.dumps({"mask": mask_digest(photo.mask)}).encode()
    return join(split(bare), photo.profile, photo.metadata, begun)


def mask_digest(mask: NDArray[np.bool_]) -> str:
    return hashlib.sha256(np.packbits(mask).data).hexdigest()


def with_policy(data: bytes, policy: str) -> bytes:
    """A written file with only the metadata that `policy` keeps. Its image and marker stay."""
    parts = split(data)
    return join(parts, parts.colour.profile, parts.metadata.under(policy), parts.marker)


def split(data: bytes) -> Parts:
    """A JPEG, PNG, WebP or AVIF file taken apart. Anything else raises `PhotoError`."""
    name = identify(data)
    if name.lower() not in _CONTAINERS:
        raise PhotoError("unsupported", f"{name} files are not written")
    return _CONTAINERS[name.lower()].split(data)


def join(parts: Parts, profile: bytes | None, metadata: Metadata, marker: bytes) -> bytes:
    """The same image with this profile and marker, and metadata that has been through a policy."""
    return _CONTAINERS[parts.format].join(parts, profile, metadata, marker)
