"""A file's metadata blocks, and the policy that decides what is published."""

from __future__ import annotations

from dataclasses import dataclass, field

from dctshield.photos.metadata import exif, iptc, xmp


@dataclass(frozen=True)
class Metadata:
    """Blocks without their containers' headers."""

    #: In TIFF structure.
    exif: bytes = b""
    xmp: tuple[bytes, ...] = ()
    iptc: bytes = b""
    #: Plain texts by PNG's keywords. The policy moves them into XMP.
    texts: dict[str, str] = field(default_factory=dict)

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
