"""Making the output's files agree with one photo's new record, and storing that record.

The new file is written before the stale ones are deleted, and both before the record. Whenever the
process dies, the next run finds either a record whose file is in place, or work still to do.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator

from dctshield import PhotoError
from dctshield_transforms.archive.ledger import Ledger
from dctshield_transforms.archive.pictures import Pictures
from dctshield_transforms.archive.planning.claims import may_have_moved
from dctshield_transforms.archive.planning.decisions import same_picture, stale_copies
from dctshield_transforms.archive.planning.tasks import Stored, Task
from dctshield_transforms.archive.records import Record, Source
from dctshield_transforms.archive.rows import now
from dctshield_transforms.archive.withdrawal import is_ours, mark_superseded, withdraw
from dctshield_transforms.archive.worker import Worker
from dctshield_transforms.storage import StorageError, sha256


class Publisher:
    """The output as one task sees it. A fault of its own files is a `PhotoError`."""

    def __init__(self, task: Task, worker: Worker) -> None:
        self._task, self._worker = task, worker
        self._output = worker.context.output
        self._ledger = Ledger(self._output)
        self.pictures = Pictures(self._output)
        #: The digests of the files that `file_of` has read, by location.
        self._found: dict[str, str] = {}
        self._holders = [s.record for s in (task.earlier, task.occupant) if s.record]
        self._last_recorded = max((r.recorded_at or "" for r in self._holders), default="")
        # The same in a retried bundle and in an overlapping run, and never after a later record.
        self._work = f"{task.source.source_uri} {task.attempt_hash} {self._last_recorded}"

    def finished(self) -> Record | None:
        """The outcome of this same work, if another attempt has just recorded it."""
        return self._ledger.recorded(self._task.name, self._work)

    def recognise(self, earlier: Record) -> None:
        """Take the task's earlier record with a digest that it was stored without."""
        self._holders[0] = earlier

    def file_of(self, record: Record) -> bytes | None:
        """A record's file, if it is still whole: in its place, or where the images lay before."""
        if not (record.file and record.path):
            return None
        copies = [entry.uri for path, entry in self._task.earlier.old_copies if path == record.path]
        uris = [self._output.uri(record.path), *copies, record.file.output_uri]
        for uri in filter(None, dict.fromkeys(uris)):
            if data := self._read(uri):
                self._found[uri] = sha256(data)
                if self._found[uri] == record.file.output_sha256:
                    return data
        return None

    def refuse_to_replace_others_files(self) -> None:
        for stored in (self._task.earlier, self._task.occupant):
            recorded = stored.record and stored.record.file and stored.record.file.output_uri
            for uri in map(self._output.uri, stored.files):
                if os.path.realpath(uri) == os.path.realpath(self._task.location):
                    raise PhotoError("inside_output", f"{uri} is the source itself")
                if (
                    uri != recorded
                    and (data := self._read(uri))
                    and not is_ours(data, stored.record)
                ):
                    message = f"{uri} is in the way, and dctshield did not write it; move it"
                    raise PhotoError("output_exists", message)

    def refuse_to_take_anothers_name(self, source: Source) -> None:
        """A name passes to another source only if the first is gone, or the archive was copied."""
        context = self._worker.context
        for holder in self._holders:
            other = holder.source.source_uri
            if not holder.file or other == source.source_uri:
                continue
            if same_picture(source, holder) and may_have_moved(other, context):
                continue
            with contextlib.suppress(StorageError):
                if context.run.source_store.is_file(other):
                    way_on = "prune it first" if self._task.is_named else "use one --source-root"
                    raise PhotoError("name_taken", f"{other} has this output name; {way_on}")

    def publish(self, record: Record, data: bytes | None, *origins: Record) -> Record:
        """Leave `data` as the photo's only file. `origins` are records that it was taken from."""
        record = record.located(self._output)
        self._note_pictures(record, data, origins)
        was = next((holder for holder in self._holders if holder.is_published), None)
        written = bool(data) and not self._is_in_place(record)
        if record.file and data:
            path, kind = record.path or "", f"image/{record.file.format}"
            with self._writing(path):
                entry = self._output.write(path, data, kind) if written else None
                entry = entry or self._output.store.file_info(self._output.uri(path))
            # If another run has replaced the file meanwhile, the next one will look at it.
            version = entry.version if entry.size == len(data) else None
            record = record._replace(file=record.file._replace(output_version=version))
        self._clear_other_files(record, data)
        listed = was and any(was.path in stored.files for stored in self._stored())
        record = self.record(
            record._replace(effect=_effect(was if listed else None, record, written))
        )
        for holder in self._holders:
            if holder.name != record.name:
                self._ledger.forget(holder)
        return record

    def record(self, record: Record) -> Record:
        record = record._replace(recorded_at=now(after=self._last_recorded))
        self._ledger.add(record, self._work)
        return record

    def _stored(self) -> tuple[Stored, Stored]:
        return self._task.earlier, self._task.occupant

    def _note_pictures(self, record: Record, data: bytes | None, origins: Iterable[Record]) -> None:
        for holder in self._holders:
            if not same_picture(record.source, holder):
                shown = self.pictures.records(holder.source.picture_sha256)
                mark_superseded(self._output, (r for r in shown if r.name != holder.name))
        if data and (picture := record.source.picture_sha256):
            others = (origin for origin in origins if origin.name != record.name)
            self.pictures.add(picture, record, *others)

    def _is_in_place(self, record: Record) -> bool:
        found = self._found.get(self._output.uri(record.path or ""))
        return record.file is not None and found == record.file.output_sha256

    def _clear_other_files(self, record: Record, data: bytes | None) -> None:
        output, kept = self._output, record.path if data else None
        paths = {path for stored in self._stored() for path in stored.files}
        for path in paths.union(filter(None, (holder.path for holder in self._holders))) - {kept}:
            with self._writing(path):
                output.delete(path)
        for stored in self._stored():
            for path, entry in stored.old_copies:
                old = self._read(entry.uri)
                if not old or (path, old) == (kept, data) or not is_ours(old, stored.record):
                    continue
                with self._writing(path):
                    if path == kept and data and record.file:
                        output.store.write(entry.uri, data, f"image/{record.file.format}")
                    else:
                        output.store.delete(entry.uri)
        for copy in stale_copies(self._task, record):
            with self._writing(copy.path or ""):
                withdraw(output, copy)
            self._ledger.forget(copy)

    def _read(self, uri: str) -> bytes | None:
        try:
            return self._output.store.read_if_there(uri)
        except StorageError as error:
            if not self._output.path_of(uri):
                return None
            raise PhotoError("unwritable", str(error)) from None

    @contextlib.contextmanager
    def _writing(self, path: str) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            self._worker.probes.write_failed(error, path)
            raise PhotoError("unwritable", str(error)) from None


def _effect(was: Record | None, record: Record, written: bool) -> str | None:
    """What has become of the photo's published file."""
    if not record.is_published:
        return "removed" if was else None
    if not (was and written):
        return "added" if written else None
    assert was.file
    assert record.file
    if was.file.computed_in != record.file.computed_in or not same_picture(record.source, was):
        return "replaced"
    return "rewritten" if was.name == record.name else "renamed"
