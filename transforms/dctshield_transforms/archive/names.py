"""Where a source's protected file goes, below `images/` or `weak/`.

A name is kept wherever it can be. One that could be taken for another source's output, or that a
disk cannot hold, gets a tag: `~` and 16 hex digits of its own SHA-256. Sites link to these paths,
so no release may change them.
"""

from __future__ import annotations

import hashlib
import posixpath
import re

from dctshield_transforms import locations
from dctshield_transforms.suffixes import PHOTO_SUFFIXES

#: The folder for sources that lie outside the source root.
OUTSIDE = "_outside"

FORMATS = ("jpeg", "png")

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


def source_key(source_uri: str, *roots: str) -> str:
    """Names a source within an output, whatever the format: its path under the first root it is in.

    Of a source in none, only the file's name is shown, since its place may be private.
    """
    paths = (locations.relative_to(source_uri, root) for root in roots)
    if (path := next((path for path in paths if path is not None), None)) is None:
        folder, _, name = source_uri.rpartition("/")
        return f"{OUTSIDE}/{_digest(folder)}/{_file_name(name)}"
    *folders, name = path.split("/")
    parts = [*map(_folder_name, folders), _file_name(name)]
    if _size("/".join(parts)) > _MAX_PATH_BYTES:
        parts = [OUTSIDE, "_long", _digest("/".join(parts)), parts[-1]]
    return "/".join(parts)


def is_outside(key: str) -> bool:
    """Whether a key is that of a source outside the root."""
    return key.startswith(f"{OUTSIDE}/") and not key.startswith(f"{OUTSIDE}/_long/")


def fault_of(given: str) -> str | None:
    """Why a manifest's `output_name` cannot be a key, if it cannot.

    It can be one if a source of that path would keep it, so it has the same guarantees.
    """
    if not given.lower().endswith(_OUTPUT_SUFFIXES):
        return "must end in .jpg, .jpeg or .png"
    if source_key(f"/root/{given}", "/root") != given:
        return (
            "must be a plain relative path with one photo suffix: no `..`, no empty or overlong "
            f"part, control character or backslash, and no folder called {OUTSIDE} or like a photo"
        )
    return None


def format_of(path: str) -> str:
    return "png" if path.lower().endswith(_SUFFIXES["png"]) else "jpeg"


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
