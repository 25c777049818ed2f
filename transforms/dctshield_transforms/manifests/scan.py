"""Folder scans: a row for every file, and one for each folder that is left out."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator

from dctshield_transforms import locations
from dctshield_transforms.manifests import kinds, system_folders
from dctshield_transforms.manifests.cells import storable
from dctshield_transforms.manifests.input import Input, InputError
from dctshield_transforms.manifests.row import PhotoRow
from dctshield_transforms.manifests.sidecars import Found, with_sidecars
from dctshield_transforms.storage import Entry, StorageError

_REASONS = {
    "video": "a video",
    "sidecar": "a sidecar file",
    "system_file": "a hidden or system file",
    "not_a_photo": "not a photo",
    "old_version": "a deleted or replaced version of an object",
    "output_folder": "the output of a run",
}


class Scan:
    """Judges what is found below `root`."""

    def __init__(self, source: Input, root: str, exclude: tuple[str, ...] | None = None) -> None:
        self._root = root
        self.is_output = functools.lru_cache(maxsize=256)(functools.partial(_is_output, source))
        self._is_session = functools.cache(functools.partial(_is_capture_one_session, source))
        self._reported: set[str] = set()
        self._input = storable(locations.public(root if source.more else source.location))
        exclude = source.exclude if exclude is None else exclude
        real_root, excluded = _real(root), [_real(folder) for folder in exclude]
        if real_root in excluded:
            raise InputError(
                f"{locations.public(root)} is both the input and the output; "
                "give the output a folder of its own, which may lie inside the input"
            )
        self._excluded = [f for f in excluded if locations.relative_to(real_root, f) is None]

    def excludes(self, entry: Entry) -> bool:
        """Whether `entry` is, or lies in, one of the input's `exclude` folders. It gets no row."""
        uri = locations.join(_real(entry.uri), "") if entry.is_folder else entry.uri
        return any(locations.relative_to(uri, folder) is not None for folder in self._excluded)

    def lies_in_output(self, entry: Entry) -> bool:
        """Whether a folder between the root and `entry` is the output of any run."""
        return any(map(self.is_output, self._folders_above(entry.uri)))

    def left_out(self, entry: Entry) -> list[PhotoRow | None]:
        """What stands for `entry` if it is or lies in a bin, a snapshot or a cache; else nothing.

        That is the folder's row the first time, and None after that. Only folders below the root
        count, so a bin that is named as the input is read.
        """
        for folder in self._folders_above(f"{entry.uri}/" if entry.is_folder else entry.uri):
            if reason := self._reason_to_leave_out(folder):
                if folder in self._reported:
                    return [None]
                self._reported.add(folder)
                kind = system_folders.LEFT_OUT_FOLDER
                return [skipped(self._bare_row(Found(Entry(folder))), kind, reason)]
        return []

    def rows_of_listing(self, files: Iterable[Entry]) -> Iterator[PhotoRow | None]:
        """The rows of a bucket's whole listing, with None for each name that gets no row.

        A bucket lists by name, so an output's marker comes before its photos.
        """
        output = None
        for found in with_sidecars(files):
            uri = found.entry.uri if found else ""
            if not found or self.excludes(found.entry) or (output and uri.startswith(f"{output}/")):
                yield None
            elif instead := self.left_out(found.entry):
                yield from instead
            elif locations.name_of(uri) == kinds.OUTPUT_MARKER:
                output = locations.parent(uri)
                yield self.output_row(output)
            else:
                yield self.row(found)

    def output_row(self, folder: str) -> PhotoRow:
        """The row that stands for the output of another run."""
        return skipped(self._bare_row(Found(Entry(folder))), "output_folder")

    def row(self, found: Found) -> PhotoRow:
        """The row of a file: to be done, or skipped if its name shows that it is no photo."""
        if kind := kinds.skip_kind(self.inside(found.entry.uri), self._root):
            return skipped(self._bare_row(Found(found.entry)), kind)
        return self._bare_row(found)

    def unlisted(self, folder: str, error: StorageError) -> PhotoRow:
        """The row that stands for a folder which could not be listed."""
        row = self._bare_row(Found(Entry(folder)))
        return row.failed("unlisted", storable(f"cannot list {error}"))

    def inside(self, uri: str) -> str:
        """The path below the root."""
        return locations.relative_to(uri, self._root) or ""

    def _bare_row(self, found: Found) -> PhotoRow:
        return file_row(self._input, found)._replace(scanned=True)

    def _folders_above(self, uri: str) -> Iterator[str]:
        return system_folders.folders_between(self._root, self.inside(uri))

    def _reason_to_leave_out(self, folder: str) -> str | None:
        # Anywhere but in a session of Capture One, `Trash` may be the name of an album.
        if folder.endswith("/Trash") and self._is_session(locations.parent(folder)):
            return system_folders.RECYCLE_BIN
        return system_folders.reason_to_leave_out(folder)


def file_row(input_uri: str, found: Found) -> PhotoRow:
    """The row of a file that no manifest names."""
    entry, sidecar = found
    uri = locations.public(entry.uri)
    row = PhotoRow(input_uri, None, storable(uri), source_version=entry.version, size=entry.size)
    if row.source_uri != uri:
        return row.failed("bad_name", f"{row.source_uri}: the name is not UTF-8; rename the file")
    if sidecar:
        public = locations.public(sidecar.uri)
        signed = None if public == sidecar.uri else sidecar.uri
        row = row._replace(
            sidecar_uri=public, sidecar_version=sidecar.version, signed_sidecar=signed
        )
    return row if uri == entry.uri else row._replace(signed_source=entry.uri)


def skipped(row: PhotoRow, kind: str, reason: str | None = None) -> PhotoRow:
    """`row`, skipped for the given cause."""
    return row._replace(status="skipped", error_kind=kind, error=reason or _REASONS[kind])


def _is_capture_one_session(source: Input, folder: str) -> bool:
    return any(entry.uri.endswith(".cosessiondb") for entry in source.store.children(folder))


def _is_output(source: Input, folder: str) -> bool:
    return source.store.exists(locations.join(folder, kinds.OUTPUT_MARKER))


def _real(folder: str) -> str:
    return os.path.realpath(folder) if locations.scheme_of(folder) == locations.LOCAL else folder
