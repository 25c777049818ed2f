"""What a store knows of a file without reading it."""

from __future__ import annotations

import datetime
import hashlib
from typing import NamedTuple

#: In the version of a local file, what follows this is the time of the inode's last change.
INODE_TIME = ":inode-time:"


class Entry(NamedTuple):
    """A file or a folder. A listing and a look-up give the same entry for the same file."""

    uri: str
    size: int | None = None
    #: The store's checksum, else its generation, else size and time; None if it offers none.
    version: str | None = None
    #: Seconds since the epoch.
    modified: float | None = None
    is_folder: bool = False


class Headers(NamedTuple):
    """What a bucket says of a file when it serves it."""

    content_type: str
    cache_control: str | None = None


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_same_version(version: str | None, stored: str | None, stored_at: str | None) -> bool:
    """Whether a file is as it was when its version was stored, at an ISO 8601 time."""
    if not (version and stored):
        return False
    rest, _, inode_time = version.partition(INODE_TIME)
    if inode_time and rest == stored and stored_at:  # Schema 1 stored no inode time.
        return int(inode_time) <= datetime.datetime.fromisoformat(stored_at).timestamp() * 1e9
    return version == stored


def portable_version(version: str | None) -> str:
    """The part of a version that moving the file leaves as it is."""
    return (version or "").partition(INODE_TIME)[0]
