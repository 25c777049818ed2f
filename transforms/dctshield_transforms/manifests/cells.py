"""The text of a table's values, and which of them are files rather than text."""

from __future__ import annotations

import json
import re
from typing import Any

IMAGE_BYTES_ADVICE = (
    "holds the bytes of files, and a manifest must give their locations; save the photos as files, "
    "or protect the bytes with the transform `Protect` in a pipeline of your own"
)

#: No photo fits in fewer characters, so shorter values are not searched.
_SHORTEST_ENCODED_FILE = 200
# The starts of JPEG, PNG, GIF, WebP, TIFF, HEIC and AVIF files, as exports write bytes in text.
_ENCODED_FILE = re.compile(
    r"data:image/"
    r"|(?<![\w+/])(?:/9j/|_9j_|iVBORw0KGgo|R0lGOD|UklGR|SUkqA|TU0AK|AAAA.GZ0eX)[\w+/-]{56}"
    r"|(?:^|[x\"'])(?i:ffd8ff|89504e47|47494638|52494646|49492a00|4d4d002a|0{6}..66747970)"
    r"[0-9a-fA-F]{130}"  # Longer than any digest.
    r"|b['\"](?:\\+xff\\+xd8|\\+x89PNG|GIF8|RIFF|II\*|MM\\+x00\*|(?:\\+x00){3}.{1,5}ftyp)"
    r"|\[(?:255, ?216, ?255|137, ?80, ?78, ?71),"
)


def is_file_content(value: Any) -> bool:
    """Whether a value is or holds binary data, or an image in base64, hex or Python's notation.

    Such a value may be the unprotected photo, so it must reach no table and no message.
    """
    if isinstance(value, str):
        return len(value) >= _SHORTEST_ENCODED_FILE and bool(_ENCODED_FILE.search(value))
    if isinstance(value, dict):
        return any(map(is_file_content, value.values()))
    if isinstance(value, list | tuple):
        return any(map(is_file_content, value))
    return isinstance(value, bytes | bytearray | memoryview)


def is_text(data: bytes) -> bool:
    """Whether bytes are text that a writer did not declare as such."""
    return not re.search(r"[\0-\x08\ufffd]", data.decode(errors="replace"))


def as_text(value: Any) -> str:
    """Lists, maps and truth values are spelt as in JSON."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=as_text)
    return str(value)


def storable(text: str) -> str:
    """`text` with escapes for what no coder or table can hold, such as undecodable bytes."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
