"""What a file is, as far as its name tells."""

from __future__ import annotations

import posixpath

from dctshield import PhotoError
from dctshield_transforms import locations
from dctshield_transforms.manifests import system_folders
from dctshield_transforms.suffixes import PHOTO_SUFFIXES

TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MANIFEST_SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES, ".parquet", ".pq", ".txt", ".lst", ".list")

#: The file by which a run's output folder is known.
OUTPUT_MARKER = "dctshield.json"

_NOT_PHOTOS = {
    "video": "mp4 m4v mov avi mkv webm mts m2ts mpg mpeg wmv 3gp flv lrv mxf insv",
    "sidecar": "xmp aae thm pp3 dop on1 cos acr json xml gpx srt wav lrcat md5 sha256 "
    "cop cot cof comask cosessiondb cocatalogdb",
    "not_a_photo": "csv tsv tab jsonl ndjson parquet pq txt lst list md log html htm pdf doc docx "
    "xls xlsx ods zip gz tar 7z rar mp3 m4a db ini yaml yml toml py sh lnk",
}
_KIND_BY_SUFFIX = {
    f".{s}": kind for kind, suffixes in _NOT_PHOTOS.items() for s in suffixes.split()
}
_SYSTEM_FILES = {"_success", "desktop.ini", "icon\r", "thumbs.db"}


def suffix_of(location: str) -> str:
    """The suffix in lower case, looking past `.gz`."""
    return posixpath.splitext(locations.name_of(location).lower().removesuffix(".gz"))[1]


def has_photo_suffix(location: str) -> bool:
    """Whether the name promises a photo."""
    return locations.name_of(location).lower().endswith((*PHOTO_SUFFIXES, ".jxl", ".psd", ".psb"))


def is_manifest_name(location: str) -> bool:
    """Whether the name ends as a table's, a list's or a workbook's does."""
    return suffix_of(location) in (*MANIFEST_SUFFIXES, *WORKBOOK_SUFFIXES)


def status_of(error: PhotoError, location: str, scanned: bool) -> str:
    """`skipped` for what a scan took for a photo though neither name nor content is one's."""
    stray = scanned and error.kind == "not_an_image" and not has_photo_suffix(location)
    return "skipped" if stray else "failed"


def is_system(path: str, root: str = "") -> bool:
    """Whether the file at `path` below `root` is hidden or a system's own, or in such a folder."""
    name = path.lower().rpartition("/")[2]
    folders = list(system_folders.folders_between(root, path))
    return (
        name.startswith((".", "~$"))
        or name.endswith("_$folder$")
        or name in _SYSTEM_FILES
        or any(map(system_folders.reason_to_leave_out, folders))
        or system_folders.is_library(folders[-1] if folders else root)
    )


def is_marker(path: str) -> bool:
    """Whether a relative path is what Spark or Hadoop leaves beside the files that it exports."""
    return is_system(path) or (locations.name_of(path).startswith("_") and not suffix_of(path))


def skip_kind(path: str, root: str = "") -> str | None:
    """Why a scan skips the file at `path` below `root`. None leaves it to the file's content."""
    if is_system(path, root):
        return "system_file"
    if path.endswith("/"):  # A console's placeholder for an empty folder.
        return "not_a_photo"
    return _KIND_BY_SUFFIX.get(posixpath.splitext(path.lower())[1])
