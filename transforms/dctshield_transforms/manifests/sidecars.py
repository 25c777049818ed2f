"""Pairs each photo with its XMP sidecar, out of the listing that found the photo."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from dctshield_transforms import locations
from dctshield_transforms.storage import Entry, StorageError, Store

#: About how many names of a bucket's listing are held in memory at a time.
BATCH_NAMES = 10_000


class Found(NamedTuple):
    """A file or folder, and the sidecar that lies beside it."""

    entry: Entry
    sidecar: Entry | None = None


def with_sidecars(listing: Iterable[Entry]) -> Iterator[Found | None]:
    """Each entry of a listing with its sidecar.

    A file is held back until its sidecar can no longer come, and None is yielded in the meantime,
    so that a caller can bound its search. A disk lists in no order, so its whole folder is held.
    A bucket lists by name, so all names that start with `a.` come together.
    """
    held: dict[str, Entry] = {}
    start = ""
    for entry in listing:
        if entry.is_folder:
            yield Found(entry)
            continue
        if not (start and entry.uri.startswith(start)):
            if len(held) >= BATCH_NAMES and locations.scheme_of(entry.uri) in locations.BUCKETS:
                yield from _paired(held)
                held = {}
            start = posixpath.splitext(entry.uri)[0] + "."
        held[entry.uri] = entry
        yield None
    yield from _paired(held)


def sidecar_of(store: Store, photo: str) -> Entry | None:
    """The sidecar of a photo that was named by itself. In a bucket this takes one listing."""
    scheme, beside = locations.scheme_of(photo), {}
    try:
        if scheme in locations.BUCKETS:
            start = posixpath.splitext(locations.name_of(photo))[0] + "."
            listing = store.children(locations.parent(photo), start)
            beside = {entry.uri: entry for entry in listing if not entry.is_folder}
        elif scheme not in locations.WEB:
            beside = {name: store.info(name) for name in _names(photo) if store.is_file(name)}
    except StorageError as error:
        # One may be allowed to read a photo but not to list, and a name may be too long to extend.
        if error.kind not in ("forbidden", "bad_location"):
            raise
    return _first(photo, beside)


def _paired(files: Mapping[str, Entry]) -> Iterator[Found]:
    return (Found(entry, _first(uri, files)) for uri, entry in files.items())


def _first(photo: str, files: Mapping[str, Entry]) -> Entry | None:
    return next((files[name] for name in _names(photo) if name in files), None)


def _names(photo: str) -> list[str]:
    """darktable, digiKam and Immich write `a.cr2.xmp`. Lightroom and Capture One write `a.xmp`."""
    stem, suffix = posixpath.splitext(photo)
    return [f"{photo}.xmp", f"{photo}.XMP", f"{stem}.xmp", f"{stem}.XMP"] if suffix else []
