"""The sizes in a panorama's XMP, from which a viewer places the picture on its sphere."""

from __future__ import annotations

import re

from dctshield.photos.metadata.packets import Prefixes, parse, qualified, serialised

_ACROSS = (
    *("CroppedAreaImageWidthPixels", "CroppedAreaLeftPixels", "FullPanoWidthPixels"),
    *("LargestValidInteriorRectLeft", "LargestValidInteriorRectWidth"),
)
_DOWN = (
    *("CroppedAreaImageHeightPixels", "CroppedAreaTopPixels", "FullPanoHeightPixels"),
    *("LargestValidInteriorRectTop", "LargestValidInteriorRectHeight"),
)
SIZE_FIELDS = (*_ACROSS, *_DOWN)


def fitted(packet: bytes, size: tuple[int, int]) -> bytes:
    """The packet with a panorama's sizes, if it has any, scaled to a picture of `size`."""
    if b"CroppedArea" not in packet:
        return packet
    properties = parse([packet], prefixes := Prefixes())
    stated = {}
    for name in SIZE_FIELDS:
        element = properties.get(qualified(f"GPano:{name}"))
        if element is not None and re.fullmatch(r"\s*-?\d{1,9}(\.\d*)?\s*", element.text or ""):
            stated[name] = float(element.text or 0)
    width, height = stated.get(_ACROSS[0], 0), stated.get(_DOWN[0], 0)
    if min(width, height) < 1:
        return packet
    across, down = size[0] / width, size[1] / height
    # A picture that was cropped after stitching must not be stretched over the whole sphere.
    if abs(height * across - size[1]) > max(1, size[1] / 100):
        down = across
    for name, value in stated.items():
        scaled = round(value * (across if name in _ACROSS else down))
        properties[qualified(f"GPano:{name}")].text = str(scaled)
    return serialised(properties, prefixes)[0]
