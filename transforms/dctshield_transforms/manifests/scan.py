"""Folder scans: a row for every file."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator

from dctshield_transforms import locations
from dctshield_transforms.manifests import kinds
from dctshield_transforms.manifests.cells import storable
from dctshield_transforms.manifests.input import Input, InputError
from dctshield_transforms.manifests.row import PhotoRow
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
        self._input = storable(locations.public(root if source.more else source.location))
        exclude = source.exclude if exclude is None else exclude
        real_root, excluded = _real(root), [_real(folder) for folder in exclude]
        if real_root in excluded:
            raise InputError(
                f"{locations.public(root)} is both the input and the output; "
                "give the output a folder of its own, which may lie inside the input"
            )
        self._excluded = [f for f in excluded if locations.relative_to(real_root, f) is None]

    def leaves_out(self, entry: Entry) -> bool:
        """Whether `entry` is, or lies in, an excluded folder."""
        uri = locations.join(_real(entry.uri), "") if entry.is_folder else entry.uri
        return any(locations.relative_to(uri, folder) is not None for folder in self._excluded)

    def lies_in_output(self, entry: Entry) -> bool:
        """Whether a folder between the root and `entry` is the output of any run."""
        folders = self.inside(entry.uri).split("/")[:-1]
        depths = range(1, len(folders) + 1)
        return any(self.is_output(locations.join(self._root, *folders[:n])) for n in depths)

    def rows_of_listing(self, files: Iterable[Entry]) -> Iterator[PhotoRow | None]:
        """The rows of a bucket's whole listing, with None for what is left out.

        A bucket lists by name, so an output's marker comes before its photos.
        """
        output = None
        for entry in files:
            if self.leaves_out(entry) or (output and entry.uri.startswith(f"{output}/")):
                yield None
            elif locations.name_of(entry.uri) == kinds.OUTPUT_MARKER:
                output = locations.parent(entry.uri)
                yield self.output_row(output)
            else:
                yield self.row(entry)

    def output_row(self, folder: str) -> PhotoRow:
        """The row that stands for the output of another run."""
        return skipped(self.row(Entry(folder)), "output_folder")

    def row(self, entry: Entry) -> PhotoRow:
        """The row of a file: to be done, or skipped if its name shows that it is no photo."""
        row = file_row(self._input, entry)._replace(scanned=True)
        kind = kinds.skip_kind(self.inside(entry.uri))
        return skipped(row, kind) if kind else row

    def unlisted(self, folder: str, error: StorageError) -> PhotoRow:
        """The row that stands for a folder which could not be listed."""
        row = self.row(Entry(folder))
        if kinds.is_system(self.inside(folder)):
            return row
        return row.failed("unlisted", storable(f"cannot list {error}"))

    def inside(self, uri: str) -> str:
        """The path below the root."""
        return locations.relative_to(uri, self._root) or ""


def file_row(input_uri: str, entry: Entry) -> PhotoRow:
    """The row of a file that no manifest names."""
    uri = locations.public(entry.uri)
    row = PhotoRow(input_uri, None, storable(uri), source_version=entry.version, size=entry.size)
    if row.source_uri != uri:
        return row.failed("bad_name", f"{row.source_uri}: the name is not UTF-8; rename the file")
    return row if uri == entry.uri else row._replace(signed_source=entry.uri)


def skipped(row: PhotoRow, kind: str) -> PhotoRow:
    """`row`, skipped for the given cause."""
    return row._replace(status="skipped", error_kind=kind, error=_REASONS[kind])


def _is_output(source: Input, folder: str) -> bool:
    return source.store.exists(locations.join(folder, kinds.OUTPUT_MARKER))


def _real(folder: str) -> str:
    return os.path.realpath(folder) if locations.scheme_of(folder) == locations.LOCAL else folder
