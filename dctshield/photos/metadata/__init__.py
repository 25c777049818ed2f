"""EXIF, XMP and IPTC, and what of each may be published."""

from dctshield.photos.metadata.policy import POLICIES, Metadata, policy_version

__all__ = ["POLICIES", "Metadata", "policy_version"]
