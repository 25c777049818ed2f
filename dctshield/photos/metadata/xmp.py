"""The metadata policy for XMP. The packet is rebuilt from the properties that are kept."""

from __future__ import annotations

import hashlib
import io
import re
from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element, ParseError, SubElement, tostring

from defusedxml.ElementTree import iterparse

from dctshield.photos.metadata.exif import CAMERA_FIELDS
from dctshield.photos.metadata.leaks import leaks

_ADOBE = "http://ns.adobe.com/"
_NAMESPACES = {
    "x": "adobe:ns:meta/",
    "xml": "http://www.w3.org/XML/1998/namespace",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "cc": "http://creativecommons.org/ns#",
    "plus": "http://ns.useplus.org/ldf/xmp/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "exifEX": "http://cipa.jp/exif/1.0/",
    "xmp": _ADOBE + "xap/1.0/",
    "xmpRights": _ADOBE + "xap/1.0/rights/",
    "xmpNote": _ADOBE + "xmp/note/",
    "photoshop": _ADOBE + "photoshop/1.0/",
    "lr": _ADOBE + "lightroom/1.0/",
    "tiff": _ADOBE + "tiff/1.0/",
    "exif": _ADOBE + "exif/1.0/",
    "aux": _ADOBE + "exif/1.0/aux/",
}
_SAFE_FIELDS = {
    "dc": "creator contributor publisher rights title description subject date",
    "cc": "license attributionName attributionURL morePermissions",
    "plus": "Version CopyrightOwner CopyrightStatus ImageCreator Licensor DataMining "
    "OtherConstraints",
    "Iptc4xmpCore": "CreatorContactInfo AltTextAccessibility ExtDescrAccessibility",
    "Iptc4xmpExt": "DigitalSourceType",
    "xmp": "CreateDate ModifyDate Rating",
    "xmpRights": "Marked Owner UsageTerms WebStatement Certificate",
    "photoshop": "AuthorsPosition CaptionWriter Credit DateCreated Headline Source",
    "lr": "hierarchicalSubject",
    "tiff": "Artist Copyright ImageDescription Make Model DateTime",
    "exif": CAMERA_FIELDS,
    "exifEX": "LensMake LensModel LensSpecification PhotographicSensitivity",
    "aux": "Lens LensInfo",
}
_SAFE = {f"{{{_NAMESPACES[p]}}}{n}" for p, names in _SAFE_FIELDS.items() for n in names.split()}
_RDF = f"{{{_NAMESPACES['rdf']}}}"

#: Names that `safe` drops even from inside a property that it keeps.
_PRIVATE = re.compile(r"\}.*(GPS|Latitude|Longitude|Altitude|Serial)", re.I)
#: Names that every policy drops.
_NEVER = re.compile(
    # Pictures and videos, and directions to them.
    r"\}.*(Thumbnail|Preview)|/g/img/|gain-?map|/pixeldatainfo/|/depthData/|/hdr-metadata/"
    r"|google\.com/photos/(dd/|1\.0/(?!panorama))"
    # Files' names and paths.
    r"|\}.*(FileName|FilePath|Folder|Directory)|\}(lastURL|Manifest|Ingredients|Pantry)$"
    r"|/photoshop/1\.0/\}(History|DocumentAncestors)|darktable"
    # What was true only of the source, or would be applied to the output a second time.
    r"|/camera-raw-|/xmp/note/|/dc/elements/1\.1/\}format$|\}(Orientation|Image(Width|Length)"
    r"|Pixel[XY]Dimension|ColorSpace|ColorMode|ICCProfile|BitsPerSample|Compression"
    r"|PhotometricInterpretation|SamplesPerPixel|NativeDigest)$",
    re.I,
)
#: PNG's text keywords, and the property and container that hold the same thing in XMP.
_TEXT_FIELDS = {
    "Title": ("dc", "title", "Alt"),
    "Author": ("dc", "creator", "Seq"),
    "Description": ("dc", "description", "Alt"),
    "Copyright": ("dc", "rights", "Alt"),
    "Keywords": ("dc", "subject", "Bag"),
    "Creation Time": ("dc", "date", "Seq"),
    "Comment": ("exif", "UserComment", "Alt"),
}
_DEEPEST = 32


def orientation_of(packets: Iterable[bytes]) -> int | None:
    found = re.search(rb"""tiff:Orientation(?:=["']|>)([1-8])""", b"".join(packets))
    return int(found[1]) if found else None


def filtered(packets: Iterable[bytes], texts: Mapping[str, str], everything: bool) -> bytes:
    """One packet to publish, from a file's packets and plain texts; empty if nothing is kept."""
    properties, prefixes = _parse(packets)
    for element in _from_texts(texts):
        properties.setdefault(element.tag, element)
    kept = [
        element
        for name, element in properties.items()
        if (everything or name in _SAFE) and _prune(element, everything)
    ]
    return _serialise(kept, prefixes) if kept else b""


def divided(packet: bytes, limit: int) -> tuple[bytes, bytes, bytes]:
    """A packet within `limit`, one with the largest properties, and the name that links them."""
    properties, prefixes = _parse([packet])
    ordered = sorted(properties.values(), key=lambda element: len(tostring(element)))
    count = len(ordered) - 1
    while len(_serialise(ordered[:count], prefixes)) > limit - 200:
        count = count * 3 // 4
    extension = _serialise(ordered[count:], prefixes, wrapped=False)
    link = Element(f"{{{_NAMESPACES['xmpNote']}}}HasExtendedXMP")
    link.text = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper()
    return _serialise([*ordered[:count], link], prefixes), extension, link.text.encode()


def _parse(packets: Iterable[bytes]) -> tuple[dict[str, Element], dict[str, str]]:
    """Top-level properties by name, and prefixes by namespace. A damaged packet has none."""
    properties: dict[str, Element] = {}
    prefixes = {uri: prefix for prefix, uri in _NAMESPACES.items()}
    taken = {"", *_NAMESPACES}
    for packet in packets:
        try:
            events = iterparse(io.BytesIO(packet[: packet.rfind(b">") + 1].lstrip()), ["start-ns"])
            declared = [pair for _, pair in events]
        except (ParseError, ValueError, LookupError):
            continue
        for prefix, uri in declared:
            if uri not in prefixes:
                while prefix in taken:
                    prefix += f"n{len(taken)}"
                prefixes[uri] = prefix
                taken.add(prefix)
        for description in next(events.root.iter(_RDF + "RDF"), ()):
            for name, value in description.items():
                if not name.startswith((_RDF, f"{{{_NAMESPACES['xml']}")) and name[0] == "{":
                    properties[name] = Element(name)
                    properties[name].text = value
            properties.update((element.tag, element) for element in description)
    return properties, prefixes


def _from_texts(texts: Mapping[str, str]) -> Iterable[Element]:
    for keyword, (prefix, name, container) in _TEXT_FIELDS.items():
        if text := re.sub(r"[\0-\x08\x0b-\x1f\ufffe\uffff]", "", texts.get(keyword, "")):
            element = Element(f"{{{_NAMESPACES[prefix]}}}{name}")
            item = SubElement(SubElement(element, _RDF + container), _RDF + "li")
            item.text = text
            if container == "Alt":
                item.set(f"{{{_NAMESPACES['xml']}}}lang", "x-default")
            yield element


def _prune(element: Element, everything: bool, depth: int = 0) -> bool:
    """Removes what may not be published from inside `element`; says whether it may itself stay."""

    def allowed(name: str, value: str) -> bool:
        private = not everything and _PRIVATE.search(name)
        return not (private or _NEVER.search(name) or leaks(value.encode()))

    if depth > _DEEPEST or not allowed(element.tag, element.text or ""):
        return False
    had_children = len(element) > 0
    element.attrib = {name: value for name, value in element.items() if allowed(name, value)}
    element[:] = [child for child in element if _prune(child, everything, depth + 1)]
    return len(element) > 0 or not had_children


def _serialise(properties: list[Element], prefixes: dict[str, str], wrapped: bool = True) -> bytes:
    # ElementTree's own table of prefixes is global, so names are spelt out here.
    used = {}

    def spelt(name: str) -> str:
        if not name.startswith("{"):
            return name
        uri, _, local = name[1:].rpartition("}")
        if prefixes[uri] not in ("xml", "rdf"):
            used["xmlns:" + prefixes[uri]] = uri
        return f"{prefixes[uri]}:{local}"

    def copy(element: Element) -> Element:
        respelt = Element(spelt(element.tag), {spelt(n): value for n, value in element.items()})
        respelt.text = None if len(element) else element.text
        respelt.extend([copy(child) for child in element])
        return respelt

    copies = [copy(element) for element in properties]
    root = Element("x:xmpmeta", {"xmlns:x": _NAMESPACES["x"]})
    graph = SubElement(root, "rdf:RDF", {"xmlns:rdf": _NAMESPACES["rdf"]})
    SubElement(graph, "rdf:Description", {"rdf:about": "", **used}).extend(copies)
    text = tostring(root, "unicode")
    if wrapped:
        text = f'<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{text}<?xpacket end="w"?>'
    return text.encode()
