"""Patterns with `*`, `?`, `[…]` and `**`. A name that exists as typed is never a pattern."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator

from dctshield_transforms import locations
from dctshield_transforms.manifests.sidecars import Found, with_sidecars
from dctshield_transforms.storage import Store

_WILDCARD = re.compile(r"[*?\[]")


def may_be_pattern(location: str) -> bool:
    """Whether the path has a wildcard. In a web address nothing is one."""
    scheme, _, path = locations.split(location)
    return scheme not in locations.WEB and bool(_WILDCARD.search(path))


def split_pattern(store: Store, location: str) -> tuple[str, list[str]]:
    """The folder in which matching starts, and the parts of the pattern below it."""
    scheme, host, path = locations.split(location)
    folder = "/" if scheme == locations.LOCAL else f"{scheme}://{host}"
    parts = path.rstrip("/").split("/")
    while len(parts) > 1:
        deeper = locations.join(folder, parts[0])
        if _WILDCARD.search(parts[0]) and not store.exists(deeper):
            break
        folder, parts = deeper, parts[1:]
    return folder, parts


def candidates(store: Store, folder: str, parts: list[str]) -> Iterator[Found | None]:
    """Each match with its sidecar, and None for other names, so a caller can bound the search."""
    deep = parts[0] == "**" and len(parts) > 1
    if deep:
        yield from candidates(store, folder, parts[1:])
    # The listing starts before any dot, so that it holds `a.xmp` too when `a.jpg` is asked for.
    listing = store.children(folder, _WILDCARD.split(parts[0])[0].partition(".")[0])
    for found in with_sidecars(listing) if len(parts) == 1 else map(Found, listing):
        if not found or not _matches(locations.name_of(found.entry.uri), parts[0]):
            yield None
        elif len(parts) == 1:
            yield found
        elif found.entry.is_folder:
            yield from candidates(store, found.entry.uri, parts if deep else parts[1:])
        else:
            yield None


def _matches(name: str, pattern: str) -> bool:
    hidden = name.startswith(".") and not pattern.startswith(".")
    return not hidden and fnmatch.fnmatchcase(name, pattern)
