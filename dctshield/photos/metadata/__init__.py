"""EXIF, XMP and IPTC, and what of each may be published."""

from dctshield.photos.metadata.policy import Metadata

__all__ = ["Metadata"]
