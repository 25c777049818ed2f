"""Where a source's protected file goes, below `images/` or `weak/`.

A name is kept wherever it can be. One that could be taken for another source's output, or that a
disk cannot hold, gets a tag: `~` and 16 hex digits of its own SHA-256. These paths are stored with
every archive, so no release may change them.
"""

from __future__ import annotations

import hashlib
import posixpath
import re

from dctshield_transforms import locations
from dctshield_transforms.suffixes import PHOTO_SUFFIXES

#: The folder for sources that lie outside the source root.
OUTSIDE = "_outside"

_SUFFIXES = {"jpeg": (".jpg", ".jpeg"), "png": (".png",)}
_OUTPUT_SUFFIXES = (".jpg", ".jpeg", ".png")
_TAGGED = re.compile(r"~[0-9a-f]{16}(\.[a-z]+)?\Z", re.IGNORECASE)
_UNSAFE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")
# Disks allow 255 bytes a name, and buckets 1,024 a key, of which the output's own URL takes some.
_MAX_NAME_BYTES = 250
_MAX_PATH_BYTES = 700


def output_name(source_uri: str, source_root: str, format: str) -> str:  # noqa: A002
    """The relative path of the `jpeg` or `png` made from a canonical `source_uri`.

    No two sources get the same path, in either format, and no path is another's folder.
    """
    return path_of(source_key(source_uri, source_root), format)


def source_key(source_uri: str, source_root: str) -> str:
    """Names a source within an output, whatever the format: its path under the root, if it can."""
    top, path = [], locations.relative_to(source_uri, source_root)
    if path is None:
        scheme, _, path = locations.split(source_uri)
        top = [OUTSIDE, scheme]
        if scheme != locations.LOCAL:
            path = source_uri.partition("://")[2]
    *folders, name = path.split("/")
    parts = [*top, *map(_folder_name, folders), _file_name(name)]
    if _size("/".join(parts)) > _MAX_PATH_BYTES:
        parts = [OUTSIDE, "_long", _digest("/".join(parts)), parts[-1]]
    return "/".join(parts)


def path_of(key: str, format: str) -> str:  # noqa: A002
    """The output path for a source's key."""
    suffixes = _SUFFIXES[format]
    return key if key.lower().endswith(suffixes) else key + suffixes[0]


def key_of(path: str) -> str:
    """The key of the source that an output path belongs to: the inverse of `path_of`."""
    stem = posixpath.splitext(path)[0]
    return stem if stem.lower().endswith(PHOTO_SUFFIXES) or _TAGGED.search(stem) else path


def _folder_name(name: str) -> str:
    lowered = name.lower()
    if _is_plain(name) and lowered != OUTSIDE and not lowered.endswith(_OUTPUT_SUFFIXES):
        return name
    return _tag(name)


def _file_name(name: str) -> str:
    stem, suffix = posixpath.splitext(name.lower())
    like_an_output = suffix in _OUTPUT_SUFFIXES and stem.endswith(PHOTO_SUFFIXES)  # a.png.jpg
    return (
        name if _is_plain(name) and suffix in PHOTO_SUFFIXES and not like_an_output else _tag(name)
    )


def _is_plain(name: str) -> bool:
    odd = name in ("", ".", "..") or _UNSAFE.search(name) or _TAGGED.search(name)
    return not odd and _size(name) <= _MAX_NAME_BYTES


def _tag(name: str) -> str:
    readable = _UNSAFE.sub("_", name).encode()[:200].decode(errors="ignore")
    return f"{readable}~{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def _size(text: str) -> int:
    return len(text.encode(errors="surrogatepass"))
