"""Public names: where a photo's files go below `images/` or `weak/`.

A source's path is kept wherever it can be. One that could be taken for another source's output, or
that a disk cannot hold, gets a tag: `~` and 16 hex digits of its own SHA-256. Sites link to these
paths, so no release may change them.
"""

from __future__ import annotations

import functools
import hashlib
import posixpath
import re
from collections.abc import Collection, Sequence

from dctshield_transforms import locations
from dctshield_transforms.suffixes import PHOTO_SUFFIXES

IMAGES = "images"
WEAK = "weak"
#: The folder for sources that lie outside the source root.
OUTSIDE = "_outside"

_SUFFIXES = {"jpeg": (".jpg", ".jpeg"), "png": (".png",), "webp": (".webp",), "avif": (".avif",)}
_OUTPUT_SUFFIXES = (".jpg", ".jpeg", ".png")
_TAGGED = re.compile(r"~[0-9a-f]{16}(\.[a-z]+)?\Z", re.IGNORECASE)
_UNSAFE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")
# Disks allow 255 bytes a name, and buckets 1,024 a key, of which the output's own URL takes some.
_MAX_NAME_BYTES = 250
_MAX_PATH_BYTES = 700


def mirrored_name(source_uri: str, *roots: str) -> str:
    """The name that mirrors a source's path below the first of the roots that holds it.

    No two sources get the same name, and no name is another's folder. Of a source outside the
    roots only the file's name is shown, since its folder may be private. The query of a web
    address is never shown; it only decides the tag.
    """
    address, query = locations.split_query(source_uri)
    folder, _, name = address.rpartition("/")
    name = _tag(name, "?" + "&".join(query)) if query else _file_name(name)
    paths = (locations.relative_to(address, root) for root in roots)
    if (path := next((path for path in paths if path is not None), None)) is None:
        return f"{OUTSIDE}/{_digest(folder)}/{name}"
    parts = [*map(_folder_name, path.split("/")[:-1]), name]
    if _size("/".join(parts)) > _MAX_PATH_BYTES:
        parts = [OUTSIDE, "_long", _digest("/".join(parts)), parts[-1]]
    return "/".join(parts)


def place_of(source_uri: str, roots: Sequence[str]) -> str:
    """Where a source lies in the archive. That stays the same when the whole archive moves."""
    paths = filter(None, (locations.relative_to(source_uri, root) for root in roots))
    return min(paths, key=len, default=source_uri)


def locations_of(source_uri: str, roots: Sequence[str]) -> list[str]:
    """Where a recorded source may be today: where it was, or at that path below the first root."""
    paths = filter(None, (locations.relative_to(source_uri, root) for root in roots[1:]))
    return [source_uri, *(locations.join(roots[0], path) for path in paths)]


def fault_of(given: str, rendition_folders: Collection[str] = ()) -> str | None:
    """Why a manifest's `output_name` cannot be used, if it cannot.

    It can be used if a source with that path would get it as its name.
    """
    if not given.lower().endswith(_OUTPUT_SUFFIXES):
        return "must end in .jpg, .jpeg or .png"
    if folder := folder_among(given, rendition_folders):
        return f"must not lie in {folder}, which holds renditions"
    if mirrored_name(f"/root/{given}", "/root") != given:
        return (
            "must be a plain relative path with one photo suffix: no `..`, no empty or overlong "
            f"part, control character or backslash, and no folder called {OUTSIDE} or like a photo"
        )
    return None


@functools.lru_cache(64)
def format_of(path: str) -> str:
    return next((kind for kind, ends in _SUFFIXES.items() if path.lower().endswith(ends)), "jpeg")


@functools.lru_cache(64)  # Deciding about one photo asks for the same path several times.
def path_of(name: str, format: str) -> str:  # noqa: A002
    """The path of a name's file in this format: `a.png` as a JPEG is `a.png.jpg`."""
    suffixes = _SUFFIXES[format]
    return name if name.lower().endswith(suffixes) and name_of(name) == name else name + suffixes[0]


def folder_of(side: int | None) -> str:
    """What comes before the name in a rendition's path, such as `_640/`. A main file has none."""
    return f"_{side}/" if side else ""


def folder_among(path: str, folders: Collection[str]) -> str:
    """The folder of renditions in which a path lies, if it is one of these."""
    top = path[: path.find("/") + 1]
    return top if top in folders else ""


def apart_from(name: str, folders: Collection[str]) -> str:
    """A mirrored name whose first folder is tagged, if renditions lie in a folder of that name."""
    top = folder_among(name, folders)
    return f"{_tag(top[:-1])}/{name.removeprefix(top)}" if top else name


def name_of(path: str) -> str:
    """The name that a path belongs to. This is the inverse of `path_of`."""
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


def _tag(name: str, hidden: str = "") -> str:
    readable = _UNSAFE.sub("_", name).encode()[:200].decode(errors="ignore")
    return f"{readable}~{_digest(name + hidden)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def _size(text: str) -> int:
    return len(text.encode(errors="surrogatepass"))
