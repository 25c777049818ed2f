"""The text of a value from a typed table: Parquet, a workbook or a database."""

from __future__ import annotations

import json
from typing import Any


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
