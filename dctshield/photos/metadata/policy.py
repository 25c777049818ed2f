"""A file's metadata blocks, and the policies that decide what is published."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from PIL.ExifTags import Base

from dctshield.photos.metadata import directories, exif, iptc, packets, panorama, xmp
from dctshield.photos.metadata.exif import Dpi
from dctshield.photos.metadata.keywords import PrivateKeywords
from dctshield.photos.metadata.twins import KEYWORDS, TWINS, Twin

#: The strictest first. Each keeps everything that the one before it keeps.
POLICIES = ("none", "credit", "safe", "all")

#: What programs write when nobody chose a resolution.
_DEFAULT_DPI = ((72, 72), (96, 96))


def policy_version(policy: str) -> int:
    """Rises when a release changes what `policy` keeps, so that archives renew their metadata.

    Releases up to 0.2.0 applied version 1 of every policy.
    """
    return 1 if policy == "none" else 2


@dataclass(frozen=True)
class Metadata:
    """Blocks without their containers' headers."""

    #: In TIFF structure.
    exif: bytes = b""
    xmp: tuple[bytes, ...] = ()
    iptc: bytes = b""
    #: Plain texts by PNG's keywords. The policy moves them into XMP.
    texts: dict[str, str] = field(default_factory=dict)
    #: Pixels to the inch, across and down, as a header such as JFIF or `pHYs` states them.
    dpi: Dpi | None = None
    #: The XMP of a sidecar file, which overrules the rest. The policy merges it in.
    sidecar: bytes = b""

    @classmethod
    def of_tiff(cls, data: bytes) -> Metadata:
        """Of a TIFF file, or a RAW file built like one. The file is its own EXIF block."""
        value = functools.partial(directories.value_of, directories.Reader(data).first)
        records = value(Base.IPTCNAA) or iptc.from_resources(value(Base.ImageResources))
        return cls(exif=data, xmp=(value(Base.XMLPacket),), iptc=records)

    @classmethod
    def of_info(cls, info: Mapping[Any, Any]) -> Metadata:
        """From the `info` of a Pillow or pillow-heif image."""
        block = info.get("exif") or b""
        return cls(exif=block.removeprefix(b"Exif\0\0"), xmp=(info.get("xmp") or b"",))

    @property
    def orientation(self) -> int | None:
        """From 1 to 8, as EXIF counts them; None if the file does not say."""
        return exif.orientation_of(self.exif) or xmp.orientation_of(self.xmp)

    def under(self, policy: str) -> Metadata:
        """What one of the `POLICIES` keeps, which is never a picture, a path or an orientation."""
        if policy == "none":
            return Metadata()
        prefixes = packets.Prefixes()
        own = packets.parse(self.xmp, prefixes)
        for twin in TWINS:
            if twin.png in self.texts:
                packets.add(own, twin.xmp, twin.container, [self.texts[twin.png]])
        sidecar = packets.parse([self.sidecar], prefixes)
        private = () if policy == "all" else PrivateKeywords([*own.values(), *sidecar.values()])
        stated = {t: set(packets.texts_of(sidecar[t.xmp])) for t in TWINS if t.xmp in sidecar}

        def keeps(twin: Twin, text: str) -> bool:
            overruled = twin in stated and text.strip() not in stated[twin]
            return not (overruled or (twin is KEYWORDS and text in private))

        dpi = None if policy == "credit" else self._print_resolution()
        return Metadata(
            exif=exif.filtered(self.exif, policy, dpi, keeps),
            xmp=packets.serialised(xmp.filtered(own | sidecar, policy, private), prefixes),
            iptc=iptc.filtered(self.iptc, policy, keeps),
            dpi=dpi,
        )

    def resized(self, old: tuple[int, int], new: tuple[int, int], turned: bool = False) -> Metadata:
        """Metadata that has been through a policy, for the picture at another size.

        The resolution changes so that the print size stays, and a panorama's sizes follow the
        picture's. `turned` says that the picture's rows have become its columns since it was read.
        """
        dpi, block = self.dpi, self.exif
        if dpi and (turned or new != old):
            across, down = dpi[::-1] if turned else dpi
            scale = max(new) / max(old)
            dpi = exif.storable_dpi(across * scale, down * scale)
            block = exif.filtered(block, "all", dpi)
        written = tuple(panorama.fitted(packet, new) for packet in self.xmp)
        return dataclasses.replace(self, exif=block, xmp=written, dpi=dpi)

    def without_iptc(self) -> Metadata:
        """For formats that have no place for IPTC: its credits and captions move into XMP."""
        if not self.iptc:
            return self
        prefixes = packets.Prefixes()
        properties = packets.parse(self.xmp, prefixes)
        for twin, texts in iptc.texts_of(self.iptc).items():
            packets.add(properties, twin.xmp, twin.container, texts)
        return dataclasses.replace(self, xmp=packets.serialised(properties, prefixes), iptc=b"")

    def _print_resolution(self) -> Dpi | None:
        """The header's if somebody chose it, unless EXIF says the same more exactly."""
        header, tagged = self.dpi and exif.storable_dpi(*self.dpi), exif.dpi_of(self.exif)
        if not (header and tagged):
            return header or tagged
        agree = all(abs(one - other) < 1 for one, other in zip(header, tagged, strict=True))
        return tagged if agree or header in _DEFAULT_DPI else header
