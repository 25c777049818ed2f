"""Other spellings of a local file's name. A file that exists as typed always wins."""

from __future__ import annotations

import os
import re
import unicodedata
from urllib.parse import unquote

from dctshield_transforms import locations


def from_file_url(text: str) -> str:
    """The path in a `file:` URL, without its escapes. Any other text, as it is."""
    if not text.lower().startswith("file:/"):
        return text
    typed = locations.canonical(re.sub(r"(?i)^file:/(?!/)", "/", text))  # Spark writes one slash.
    return typed if os.path.lexists(typed) else unquote(typed, errors="surrogateescape")


def as_stored(path: str) -> str:
    """An accent is one character when typed, but often two in a name that a Mac saved."""
    if path.isascii() or os.path.lexists(path):
        return path
    folder, name = os.path.split(path)
    folder = as_stored(folder)
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next(filter(os.path.lexists, (os.path.join(folder, s) for s in spellings)), path)
