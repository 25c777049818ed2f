"""Files as cameras and editors save them, in; files that are safe to publish, out."""

from dctshield.photos.formats.heif import is_hdr_avif
from dctshield.photos.marker import is_marked, with_mark
from dctshield.photos.metadata import POLICIES, policy_version
from dctshield.photos.photo import Photo
from dctshield.photos.reading import read_photo
from dctshield.photos.resizing import shrunk
from dctshield.photos.sidecars import MAX_SIDECAR_BYTES
from dctshield.photos.writing import with_metadata

__all__ = [
    "MAX_SIDECAR_BYTES",
    "POLICIES",
    "Photo",
    "is_hdr_avif",
    "is_marked",
    "policy_version",
    "read_photo",
    "shrunk",
    "with_mark",
    "with_metadata",
]
