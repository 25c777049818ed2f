"""Renditions: more files of a photo, each in a size and a format that a site serves."""

from __future__ import annotations

import re
from typing import NamedTuple

from dctshield.errors import SettingsError

#: The formats that dctshield writes, with their files' suffixes.
SUFFIXES = {"jpeg": ".jpg", "png": ".png", "webp": ".webp", "avif": ".avif"}

_FORMATS = {"jpg": "jpeg", **{name: name for name in SUFFIXES}}


class Rendition(NamedTuple):
    """A long side in pixels, and a format. `auto` is the format that the main file is given."""

    side: int
    format: str = "auto"

    @classmethod
    def parse(cls, text: str) -> Rendition:
        """Read `640` or `640.webp`."""
        match = re.fullmatch(r"([0-9]{1,9})(?:px|w)?(?:\.(\w+))?", text.strip().lower())
        if not match or (match[2] and match[2] not in _FORMATS):
            raise SettingsError(
                f"a rendition is a long side such as 640, or one with a format such as 640.webp "
                f"(jpg, png, webp or avif), not {text!r}"
            )
        return cls(int(match[1]), _FORMATS.get(match[2], "auto"))

    def __str__(self) -> str:
        return f"{self.side}{SUFFIXES.get(self.format, '')}"
