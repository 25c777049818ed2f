"""The text fields that XMP, EXIF, IPTC and PNG each have a name for."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from PIL.ExifTags import Base

from dctshield.photos.metadata.packets import qualified


class Twin(NamedTuple):
    #: The XMP property, and the RDF container of its values if it has one.
    xmp: str
    container: str | None
    #: The number in IPTC's second record, the EXIF tags, and PNG's text keyword.
    iptc: int | None = None
    exif: tuple[int, ...] = ()
    png: str | None = None


#: Says whether a text may be published in such a field.
Keeps = Callable[[Twin, str], bool]

KEYWORDS = Twin(qualified("dc:subject"), "Bag", 25, (Base.XPKeywords,), "Keywords")
TWINS = (
    Twin(qualified("dc:title"), "Alt", 5, (Base.XPTitle, 0xA436), "Title"),
    Twin(qualified("dc:creator"), "Seq", 80, (Base.Artist, Base.XPAuthor), "Author"),
    Twin(qualified("dc:description"), "Alt", 120, (Base.ImageDescription,), "Description"),
    Twin(qualified("dc:rights"), "Alt", 116, (Base.Copyright,), "Copyright"),
    KEYWORDS,
    Twin(qualified("dc:date"), "Seq", png="Creation Time"),
    Twin(qualified("exif:UserComment"), "Alt", png="Comment"),
    Twin(qualified("photoshop:AuthorsPosition"), None, 85),
    Twin(qualified("photoshop:Headline"), None, 105),
    Twin(qualified("photoshop:Credit"), None, 110),
    Twin(qualified("photoshop:Source"), None, 115),
    Twin(qualified("photoshop:CaptionWriter"), None, 122),
)


def decoded(value: bytes) -> str:
    """Programs put UTF-8 into fields that are meant for ASCII or Latin-1, so it is tried first."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")
