"""What is known of each photo across runs: the tables in `current/` and the records in `state/`.

There is one record for each pair of a name and a source, and of two such records the later wins.
Records are spread over shards by name. A fold writes a shard's new table under a new name, and only
then deletes the tables and records that it read, so no crash and no overlapping run loses a record.

A record is stored as `pending` before its files are written. It counts from the moment when one of
those files is there, so whenever a process dies, every public file has a record.
"""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dctshield_transforms import locations
from dctshield_transforms.archive.model.records import MIXED_METADATA, Failure, Record
from dctshield_transforms.archive.model.rows import MAIN, SCHEMA, ResultRow, to_parquet
from dctshield_transforms.archive.model.run import new_id
from dctshield_transforms.archive.state import earlier_formats, run_files
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.runtime.faults import RunError
from dctshield_transforms.storage import StorageError, sha256
from dctshield_transforms.storage.threads import thread_map

#: By `Record.key`.
Records = dict[tuple[str, str], Record]

# Part of the stored format.
_SHARDS = 32
_ATTEMPTS = 10
_DISPLACED = Failure("skipped", "name_taken", "another photo has taken its name")


def shard_of(name: str) -> str:
    return f"{hashlib.sha256(name.encode()).digest()[0] % _SHARDS:02}"


class Ledger:
    """`adopted` are records that count as stored, until an earlier format has been upgraded."""

    def __init__(self, output: Output, adopted: Sequence[Record] = ()) -> None:
        self._output, self.adopted = output, adopted

    @classmethod
    def open(cls, output: Output) -> Ledger:
        """The ledger with whatever an earlier release has failed to record."""
        return cls(output, earlier_formats.adopted(output, cls(output).records))

    def upgrade(self) -> None:
        """Store the adopted records, and mark the output as being of the present format."""
        for _ in thread_map(self.add, self.adopted):
            pass
        self._output.record()
        for name in self._output.names_in(earlier_formats.SUPERSEDED):
            self._output.delete(f"{earlier_formats.SUPERSEDED}/{name}")

    def shards(self) -> list[str]:
        """The shards that hold a record."""
        adopted = (shard_of(record.name) for record in self.adopted)
        return sorted({*self.unfolded_shards(), *(table[:2] for table in self._tables()), *adopted})

    def unfolded_shards(self) -> list[str]:
        """The shards that have files in `state/`, or several tables."""
        tables = [table[:2] for table in self._tables()]
        doubled = {shard for shard in tables if tables.count(shard) > 1}
        folders = filter(str.isdigit, self._output.names_in("state"))
        return sorted(doubled.union(shard for shard in folders if any(self._state_files(shard))))

    def old_shards(self) -> list[str]:
        """The shards whose table lacks a column. Readers of `current/` need the same in all."""
        tables = self._tables()
        old = thread_map(self._lacks_a_column, tables)
        return [table[:2] for table, lacks in zip(tables, old, strict=True) if lacks]

    def records(self) -> Iterator[Record]:
        """Every record, with one shard in memory at a time, and its files located as of today."""
        for shard in self.shards():
            yield from map(self._output.located, self.read(shard).values())

    def rows(self) -> Iterator[ResultRow]:
        return (record.as_row() for record in self.records())

    def read(self, shard: str) -> Records:
        return self._load(shard)[0]

    def add(self, record: Record, path: str | None = None, **pending: Any) -> str:
        """Store a record, and return its path. Given that path again, it replaces the record."""
        path = path or f"state/{shard_of(record.name)}/{uuid.uuid4().hex}.json"
        self._output.write_json(path, record.as_json() | pending)
        return path

    def announce(
        self, record: Record, run_id: str, writing: Sequence[str], before: Record | None
    ) -> str:
        """Store a record as pending, before a run writes the files of the renditions in `writing`.

        `before` is the name's earlier record, if that has files of the same picture.
        """
        earlier = before and before.as_json()
        return self.add(record, pending=run_id, writing=list(writing), before=earlier)

    def fold(
        self, shard: str, amend: Callable[[Records], None] | None = None, ended: str = ""
    ) -> None:
        """Merge a shard into one table. `amend` may change its records in place.

        A pending record without its files is dropped, unless its run may still write them. The
        run whose id is `ended` will not.
        """
        for _ in range(_ATTEMPTS):
            records, tables, state = self._load(shard)
            running = run_files.running(self._output) - {ended} if any(state.values()) else set()
            spent = [path for path, waiting_for in state.items() if waiting_for not in running]
            before = dict(records)
            if amend:
                amend(records)
                amend = None
            records = {key: self._output.located(record) for key, record in records.items()}
            merged = not spent and len(tables) <= 1
            if records == before and merged and not any(map(self._lacks_a_column, tables)):
                return
            if records:
                rows = (records[key].as_row() for key in sorted(records))
                self._output.write(f"current/{shard}-{new_id()}.parquet", to_parquet(rows))
            # The tables go first: one that outlived `state/` would bring forgotten names back.
            for paths in ([f"current/{table}" for table in tables], spent):
                for _ in thread_map(self._output.delete, paths):
                    pass
            if len(self._tables(shard)) <= 1:
                return

    def _tables(self, shard: str = "") -> list[str]:
        names = self._output.names_in("current")
        return [name for name in names if name.startswith(shard) and name.endswith(".parquet")]

    def _lacks_a_column(self, table: str) -> bool:
        try:
            with self._output.store.open(self._output.uri(f"current/{table}")) as file:
                return not set(SCHEMA.names) <= set(pq.ParquetFile(file).schema_arrow.names)
        except (StorageError, pa.ArrowException, OSError):
            return True  # Folding it will tell whether it is gone, or damaged.

    def _state_files(self, shard: str) -> Iterator[str]:
        for entry in self._output.store.files(self._output.uri(f"state/{shard}")):
            if entry.uri.endswith(".json"):
                yield f"state/{shard}/{locations.name_of(entry.uri)}"

    def _read_state(self, path: str) -> tuple[Record | None, str | None]:
        """A record as far as it counts, and the run that has yet to write files of it, if any."""
        if not (values := self._output.read_json(path)):
            return None, None
        record = earlier_formats.from_json(values)
        if not (writing := values.get("writing")):
            return record, None
        written = {rendition: self._if_written(record.part(rendition)) for rendition in writing}
        if not any(written.values()):
            return None, values["pending"]
        before = earlier_formats.from_json(values["before"]) if values["before"] else Record("")
        parts = {}
        for rendition in (MAIN, *(file.rendition for file in record.renditions)):
            # Where the new file has not arrived, the earlier one of the same picture still lies.
            part = written.get(rendition, record.part(rendition)) or before.part(rendition)
            if part.files or part.failure or rendition == MAIN:
                parts[rendition] = part if part.name else record.part(MAIN)
        found = Record.joined(parts)._replace(recorded_at=record.recorded_at)
        if all(written.values()):
            return found, None
        mixed = found.settings._replace(metadata_version=MIXED_METADATA)
        return found._replace(settings=mixed) if before.files else found, values["pending"]

    def _if_written(self, part: Record) -> Record | None:
        [(path, file)] = part.paths.items()
        if (data := self._output.read(path)) is None or sha256(data) != file.output_sha256:
            return None
        version = self._output.store.file_info(self._output.uri(path)).version
        return part._replace(files=(file._replace(output_version=version),))

    def _load(self, shard: str) -> tuple[Records, list[str], dict[str, str | None]]:
        """A shard's records, its tables, and its state files with the runs that they wait for."""
        paths = list(self._state_files(shard))
        # State first: a file that another run's fold deletes meanwhile is in a table by then.
        state = dict(zip(paths, thread_map(self._read_state, paths), strict=True))
        recent = [record for record, _ in state.values() if record]
        recent += (record for record in self.adopted if shard_of(record.name) == shard)
        for _ in range(_ATTEMPTS):
            tables = self._tables(shard)
            found = [self._output.read_table(f"current/{table}") for table in tables]
            if None not in found:
                folded = [earlier_formats.from_row(row) for rows in found for row in rows or ()]
                return _latest(folded + recent), tables, {p: s[1] for p, s in state.items()}
        raise RunError(f"{self._output.uri('current')}: shard {shard} keeps changing")


def _latest(records: Iterable[Record]) -> Records:
    """The latest record for each key. A name's files belong to the last photo to write them."""
    latest: Records = {}
    holders: dict[str, tuple[str, str]] = {}
    for record in sorted(records, key=lambda record: record.recorded_at or ""):
        forgets_the_name = not record.source.source_uri  # As schema 2 stored a rename.
        holder = latest.get(holders.get(record.name, ("", "")))
        if holder and holder.files and (record.files or forgets_the_name):
            failure = None if forgets_the_name else _DISPLACED
            latest[holder.key] = holder._replace(files=(), failure=failure)
        if record.files:
            holders[record.name] = record.key
        latest[record.key] = record
    return {key: record for key, record in latest.items() if record.files or record.failure}
