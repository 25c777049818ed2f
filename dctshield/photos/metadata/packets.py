"""XMP packets: from their bytes to their top-level properties, and back."""

from __future__ import annotations

import codecs
import contextlib
import hashlib
import io
import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, ParseError, SubElement, tostring

from defusedxml.ElementTree import iterparse

_ADOBE = "http://ns.adobe.com/"
_NAMESPACES = {
    "x": "adobe:ns:meta/",
    "xml": "http://www.w3.org/XML/1998/namespace",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "dcterms": "http://purl.org/dc/terms/",
    "tdm": "http://www.w3.org/ns/tdmrep/",
    "pur": "http://prismstandard.org/namespaces/prismusagerights/2.1/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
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
_RDF = f"{{{_NAMESPACES['rdf']}}}"

#: A packet's top-level properties, by their qualified names.
Properties = dict[str, Element]


class Prefixes(dict[str, str]):
    """The prefix to write for each namespace. Parsing adds those that a packet declares."""

    def __init__(self) -> None:
        super().__init__({uri: prefix for prefix, uri in _NAMESPACES.items()})
        self._taken = {"", *_NAMESPACES}

    def declare(self, prefix: str, uri: str) -> None:
        if uri not in self:
            while prefix in self._taken:
                prefix += f"n{len(self._taken)}"
            self[uri] = prefix
            self._taken.add(prefix)


def qualified(name: str) -> str:
    """ElementTree's spelling of a name such as `dc:title`."""
    prefix, _, local = name.partition(":")
    return f"{{{_NAMESPACES[prefix]}}}{local}"


def local_name(name: str) -> str:
    return name.rpartition("}")[2]


def texts_of(element: Element) -> list[str]:
    """A property's value, or each of its items."""
    return [text for inner in element.iter() if (text := (inner.text or "").strip())]


def add(properties: Properties, name: str, container: str | None, texts: list[str]) -> None:
    """Adds a property with these texts, unless it is there already or they are empty."""
    clean = [re.sub(r"[\0-\x08\x0b-\x1f\ufffe\uffff]", "", text) for text in texts]
    if name in properties or not any(clean):
        return
    element = properties[name] = Element(name)
    if not container:
        element.text = clean[0]
        return
    items = SubElement(element, _RDF + container)
    language = {qualified("xml:lang"): "x-default"} if container == "Alt" else {}
    for text in clean[:1] if language else clean:
        SubElement(items, _RDF + "li", language).text = text


def parse(packets: Iterable[bytes], prefixes: Prefixes) -> Properties:
    """The properties of all the packets. A damaged packet has none."""
    properties: Properties = {}
    for packet in filter(None, packets):
        with contextlib.suppress(ParseError, ValueError, LookupError):
            properties |= parse_one(packet, prefixes)
    return properties


def parse_one(packet: bytes, prefixes: Prefixes) -> Properties:
    """Raises `ParseError`, `ValueError` or `LookupError` if the packet is damaged."""
    end = packet.rfind(b">") + 1 + packet.startswith(codecs.BOM_UTF16_LE)
    events = iterparse(io.BytesIO(packet[:end].lstrip()), ["start-ns"])
    for _, (prefix, uri) in events:
        prefixes.declare(prefix, uri)
    graph = next(events.root.iter(_RDF + "RDF"), None)
    if graph is None and not events.root.tag.startswith(qualified("x:")):
        raise ValueError("it is XML of another kind")
    properties = {}
    for description in () if graph is None else graph:
        for name, value in description.items():
            if not name.startswith((_RDF, qualified("xml:"))) and name[0] == "{":
                properties[name] = Element(name)
                properties[name].text = value
        properties.update((element.tag, element) for element in description)
    return properties


def serialised(properties: Properties, prefixes: Prefixes) -> tuple[bytes, ...]:
    """One packet with these properties, or no packet if there are none."""
    return (_serialise(list(properties.values()), prefixes),) if properties else ()


def divided(packet: bytes, limit: int) -> tuple[bytes, bytes, bytes]:
    """A packet within `limit`, one with the largest properties, and the name that links them."""
    properties = parse([packet], prefixes := Prefixes())
    ordered = sorted(properties.values(), key=lambda element: len(tostring(element)))
    count = len(ordered) - 1
    while len(_serialise(ordered[:count], prefixes)) > limit - 200:
        count = count * 3 // 4
    extension = _serialise(ordered[count:], prefixes, wrapped=False)
    link = Element(qualified("xmpNote:HasExtendedXMP"))
    link.text = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper()
    return _serialise([*ordered[:count], link], prefixes), extension, link.text.encode()


def _serialise(properties: list[Element], prefixes: Prefixes, wrapped: bool = True) -> bytes:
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
