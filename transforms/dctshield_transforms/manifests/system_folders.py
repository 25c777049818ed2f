"""Folders that hold pictures which nobody means to publish: bins, snapshots and caches."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

#: The `error_kind` of the skipped row that stands for such a folder. Its `error` says what it is.
LEFT_OUT_FOLDER = "system_folder"

RECYCLE_BIN = "a recycle bin"

# The libraries of Photos, iPhoto, Aperture and Capture One keep their originals in one folder.
_LIBRARY = r"([^/]*\.((migrated)?(photos?|ap)library|cocatalog)|iphoto library)"
# Each pattern matches the end of a folder's path, in any letter case. The first match decides.
_PATTERNS = {
    RECYCLE_BIN: (
        r"\$recycle\.bin|(?-i:RECYCLE[RD])",  # Windows
        r"[#@.]recycle|@sharebin|trashbox|(network )?recycle bin( [^/]*\d)?",  # NAS makers
        r"\.trash(es|-\d+)?|\.dtrash|network trash folder",  # macOS, Linux, digiKam
        r"files_trashbin|google photos/(trash|bin)",  # Nextcloud, Google Takeout
    ),
    "a snapshot or backup": (
        r"[#~.]snapshots?|@recently-snapshot|@sharesnap|@gmt-[-.\d]+|\.zfs",
        r"snapshot/(c_)?\d{4}_\d\d_\d\d__[\d_]+",  # ReadyNAS
        r"backups\.backupdb|filehistory|files_versions|\.stversions",
    ),
    "previews or other data of a photo catalogue": (
        r"[^/]*\.(lrdata|lrcat-data)",  # Lightroom Classic
        r"[^/]*\.lrlibrary/[^/]+/(?!originals\Z)[^/]+",  # Lightroom
        r"captureone/(cache|settings\d+)",
        r"thumbs/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",  # Immich
        rf"{_LIBRARY}/(?!(originals|masters)\Z)[^/]+",
    ),
    "a hidden or system folder": (
        r"\.(?!\.?\Z)[^/]*",
        r"@eadir|@__thumb|@transcode|@tmp|appdata_[a-z0-9]{12}",  # NAS makers, Nextcloud
        r"__macosx|temporary items|lost\+found|found\.\d{3}|system volume information",
        r"_delta_log|_spark_metadata|_temporary",
    ),
}
_REASONS = {
    re.compile(rf"(?:\A|/)(?:{'|'.join(patterns)})\Z", re.I): reason
    for reason, patterns in _PATTERNS.items()
}


@functools.lru_cache(maxsize=4096)
def reason_to_leave_out(folder: str) -> str | None:
    """What the folder is, such as "a recycle bin", or None if its path shows nothing special."""
    end = "/".join(folder.rsplit("/", 3)[-3:])
    return next((reason for pattern, reason in _REASONS.items() if pattern.search(end)), None)


@functools.lru_cache(maxsize=4096)
def is_library(folder: str) -> bool:
    """Whether the folder is a program's library, so that the files directly in it are its own."""
    return bool(re.fullmatch(_LIBRARY, folder.rpartition("/")[2], re.I))


def folders_between(root: str, path: str) -> Iterator[str]:
    """The folders below `root` that lead to the relative `path`, outermost first."""
    folder = root.removesuffix("/")
    for name in path.split("/")[:-1]:
        folder = f"{folder}/{name}"
        yield folder
