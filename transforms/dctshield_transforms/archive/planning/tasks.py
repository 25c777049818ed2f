"""The work item: one source, with all that the output holds of it. It holds no pixels."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dctshield import SettingsError
from dctshield_transforms import locations
from dctshield_transforms.archive import changes, names
from dctshield_transforms.archive.output import IMAGES
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.records import Failure, Listing, Making, Record, Source, row_of
from dctshield_transforms.archive.rows import ResultRow
from dctshield_transforms.manifests import PhotoRow
from dctshield_transforms.storage import Entry


class Stored(NamedTuple):
    """What the output holds under one name."""

    record: Record | None = None
    #: The files in `images/` and `weak/`, by path.
    files: Mapping[str, Entry] = {}
    #: The files in old image folders, each with the path that it mirrors.
    old_copies: Sequence[tuple[str, Entry]] = ()


class Task(NamedTuple):
    """One source on its way to a results row."""

    listing: Listing
    source: Source
    #: Where to fetch from. Unlike the columns of `source`, these may hold secrets.
    location: str
    mask_location: str | None = None
    scanned: bool = False
    #: Empty for a row that is not to be protected at all.
    name: str = ""
    #: Whether the manifest gave the name.
    is_named: bool = False
    making: Making = Making()
    #: Set where planning has found that nothing can be done.
    failure: Failure | None = None
    #: Further input rows that name the same source.
    duplicates: Sequence[Listing] = ()
    #: What the output holds of this source, which may be under another name than the task's.
    earlier: Stored = Stored()
    #: What lies under the task's name, if that is not `earlier`.
    occupant: Stored = Stored()
    #: The records of this source under yet other names.
    second_copies: Sequence[Record] = ()
    #: Records of other sources that may be this one before it was moved.
    lookalikes: Sequence[Record] = ()
    reason: str | None = None
    #: What the work is expected to do to a published file.
    effect: str | None = None
    needs_solve: bool = False

    def __repr__(self) -> str:
        return f"Task({self.source.source_uri})"

    def failed(self, kind: str, message: str) -> Task:
        return self._replace(failure=Failure("failed", kind, message))

    @property
    def attempt_hash(self) -> str:
        """Names all that this task brings to a worker."""
        versions = (self.source.source_version, self.source.mask_version)
        return _digest(self.name, versions, self.making)

    @property
    def solve_hash(self) -> str:
        """Names all that this task brings to the solver, besides the picture."""
        return _digest(self.source.mask_version, changes.solve_hash(self.making))

    def row(self, failure: Failure | None = None) -> ResultRow:
        """The row of a task that got no file. Without a failure, it is `deferred`."""
        record = self.earlier.record
        parts = self.listing, self.source, self.making, failure or self.failure
        return row_of(*parts, name=record.name if record else self.name or None, reason=self.reason)

    def results(self, row: ResultRow) -> list[ResultRow]:
        """The task's row, and the same outcome for each further input row."""
        again: dict[str, Any] = {"reason": "duplicate", "effect": None}
        return [row, *(row._replace(**again, **listing._asdict()) for listing in self.duplicates)]


def task_for(photo: PhotoRow, context: Context) -> Task:
    """An input row as a task."""
    # In another process Beam decodes a row into a class of its own, which has no methods.
    photo = PhotoRow(*photo)
    task = Task(
        Listing(photo.manifest_uri, photo.manifest_row, dict(photo.extra)),
        Source(photo.source_uri, photo.source_version, photo.size, mask_uri=photo.mask_uri),
        photo.source_location,
        photo.mask_location,
        photo.scanned,
    )
    if photo.status:
        return task._replace(failure=Failure(photo.status, photo.error_kind or "", photo.error))
    try:
        task = task._replace(making=context.making(photo.preset))
    except SettingsError as error:
        return task.failed("bad_preset", str(error))
    if photo.output_name and (fault := names.fault_of(photo.output_name)):
        return task.failed("bad_output_name", f"the output_name {photo.output_name!r} {fault}")
    name = photo.output_name or context.name_of(photo.source_uri)
    task = task._replace(name=name, is_named=bool(photo.output_name))
    if any(_is_written_to(uri, context) for uri in (photo.source_uri, photo.mask_uri) if uri):
        return task.failed("inside_output", "the source or its mask lies where this run writes")
    return task


def _is_written_to(uri: str, context: Context) -> bool:
    """An output may be the archive itself, with originals in an `images/` that it does not use."""
    output = context.output
    if not (path := output.path_of(uri)):
        return False
    unused = locations.relative_to(uri, locations.join(output.url, IMAGES)) is not None
    return output.uri(path) == uri or not unused


def _digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
