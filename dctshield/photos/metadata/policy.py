"""A file's metadata blocks, and the policy that decides what is published."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from PIL.ExifTags import Base

from dctshield.photos.metadata import directories, exif, iptc, xmp


@dataclass(frozen=True)
class Metadata:
    """Blocks without their containers' headers."""

    #: In TIFF structure.
    exif: bytes = b""
    xmp: tuple[bytes, ...] = ()
    iptc: bytes = b""
    #: Plain texts by PNG's keywords. The policy moves them into XMP.
    texts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_tiff(cls, data: bytes) -> Metadata:
        """Of a TIFF file, or a RAW file built like one. The file is its own EXIF block."""
        value = functools.partial(directories.value_of, directories.Reader(data).first)
        records = value(Base.IPTCNAA) or iptc.from_resources(value(Base.ImageResources))
        return cls(exif=data, xmp=(value(Base.XMLPacket),), iptc=records)

    @property
    def orientation(self) -> int | None:
        """From 1 to 8, as EXIF counts them; None if the file does not say."""
        return exif.orientation_of(self.exif) or xmp.orientation_of(self.xmp)

    def under(self, policy: str) -> Metadata:
        """What `safe`, `all` or `none` keeps: never a picture, a path or an orientation."""
        if policy == "none":
            return Metadata()
        everything = policy == "all"
        packet = xmp.filtered(self.xmp, self.texts, everything)
        return Metadata(
            exif=exif.filtered(self.exif, everything),
            xmp=(packet,) if packet else (),
            iptc=iptc.filtered(self.iptc, everything),
        )
