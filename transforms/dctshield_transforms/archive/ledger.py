"""What is known of each photo across runs: the tables in `current/` and the records in `state/`.

Photos are spread over shards by name. A fold writes a shard's new table under a new name, and only
then deletes the tables and records that it read. So no crash and no overlapping run loses a record;
at worst a shard has two tables for a while, and the later record wins.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from dctshield_transforms.archive import faults, schema_1
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.records import Failure, Listing, Record, part_of
from dctshield_transforms.archive.rows import (
    SCHEMA,
    ResultRow,
    from_parquet,
    from_stored,
    now,
    to_parquet,
)
from dctshield_transforms.archive.run import new_id
from dctshield_transforms.storage import StorageError
from dctshield_transforms.storage.threads import thread_map

Records = dict[str, Record]

# Part of the stored format.
_SHARDS = 32
_ATTEMPTS = 10


def shard_of(name: str) -> str:
    return f"{hashlib.sha256(name.encode()).digest()[0] % _SHARDS:02}"


def read_table(output: Output, path: str) -> list[ResultRow] | None:
    """The rows of one of the output's Parquet files, or None if it is not there."""
    data = output.read(path)
    try:
        return None if data is None else list(from_parquet(data))
    except (pa.ArrowException, OSError, LookupError):
        raise output.damaged(path) from None


class Ledger:
    """One record a photo, by name."""

    def __init__(self, output: Output) -> None:
        self._output = output

    def shards(self) -> list[str]:
        """The shards that hold a record."""
        unfolded = self.unfolded_shards()
        return sorted({*unfolded, *(table[:2] for table in self._tables())})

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
        """Every record, with one shard in memory at a time, and its file located as it is today."""
        for shard in self.shards():
            yield from (record.located(self._output) for record in self.read(shard).values())

    def rows(self) -> Iterator[ResultRow]:
        return (record.as_row() for record in self.records())

    def read(self, shard: str) -> Records:
        return self._load(shard)[0]

    def add(self, record: Record, work: str) -> None:
        """Make a finished photo durable. `work` names what was done to it, for `recorded`."""
        self._output.write_json(_state_path(record.name, work), record.as_row()._asdict())

    def forget(self, record: Record) -> None:
        self.add(Record(record.name, recorded_at=now(after=record.recorded_at)), "forget")

    def recorded(self, name: str, work: str) -> Record | None:
        """The outcome of this same work, if another attempt has just finished it."""
        return self._read_state(_state_path(name, work))

    def fold(self, shard: str, amend: Callable[[Records], None] | None = None) -> None:
        """Merge a shard into one table. `amend` may change its records in place."""
        for _ in range(_ATTEMPTS):
            records, tables, state = self._load(shard)
            before = dict(records)
            if amend:
                amend(records)
                amend = None
            records = {name: record.located(self._output) for name, record in records.items()}
            merged = not state and len(tables) <= 1
            if records == before and merged and not any(map(self._lacks_a_column, tables)):
                return
            if records:
                rows = (records[name].as_row() for name in sorted(records))
                self._output.write(f"current/{shard}-{new_id()}.parquet", to_parquet(rows))
            # The tables go first: one that outlived `state/` would bring forgotten names back.
            for paths in ([f"current/{table}" for table in tables], state):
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
                return not set(SCHEMA.names) <= set(pq.read_schema(file).names)
        except (StorageError, pa.ArrowException, OSError):
            return True  # Folding it will tell whether it is gone, or damaged.

    def _state_files(self, shard: str) -> Iterator[str]:
        for entry in self._output.store.files(self._output.uri(f"state/{shard}")):
            if entry.uri.endswith(".json"):
                yield f"state/{shard}/{entry.uri.rpartition('/')[2]}"

    def _read_state(self, path: str) -> Record | None:
        values = self._output.read_json(path)
        return Record.from_row(from_stored(schema_1.mended(values))) if values else None

    def _load(self, shard: str) -> tuple[Records, list[str], list[str]]:
        """A shard's records, and the tables and state files that they came from."""
        state = list(self._state_files(shard))
        # State first: a file that another run's fold deletes meanwhile is in a table by then.
        recent = list(filter(None, thread_map(self._read_state, state)))
        for _ in range(_ATTEMPTS):
            tables = self._tables(shard)
            found = [read_table(self._output, f"current/{table}") for table in tables]
            if None not in found:
                folded = [Record.from_row(row) for rows in found for row in rows or ()]
                return _latest(folded + recent), tables, state
        raise faults.RunError(f"{self._output.uri('current')}: shard {shard} keeps changing")


def _state_path(name: str, work: str) -> str:
    digest = hashlib.sha256(f"{name}\0{work}".encode()).hexdigest()[:32]
    return f"state/{shard_of(name)}/{digest}.json"


def _latest(records: Iterable[Record]) -> Records:
    latest = {r.name: r for r in sorted(records, key=lambda record: record.recorded_at or "")}
    return {name: record for name, record in latest.items() if record.file or record.failure}


def needs_noting(row: ResultRow) -> bool:
    """Whether a results row tells `current/` something that no file in `state/` does."""
    if row.reason in ("duplicate", "unchanged") or not row.name:
        return False
    return row.reason == "refreshed" or (row.status == "failed" and not row.recorded_at)


def note(records: Records, rows: Iterable[ResultRow]) -> None:
    """Bring records up to date with the rows that need noting. No row displaces newer work."""
    for row in rows:
        name = row.name or ""
        known = records.get(name)
        if row.reason == "refreshed":
            if known and known.recorded_at == row.recorded_at:
                records[name] = refreshed(known, row)
        elif not (known and known.recorded_at):
            records[name] = Record.from_row(row)
        elif row.attempt_hash or not known.failure or known.failure.error_kind in faults.TRANSIENT:
            # A source that is away for a night does not erase what an attempt has found out.
            records[name] = known._replace(failure=part_of(row, Failure))


def refreshed(record: Record, row: ResultRow) -> Record:
    """A record with what can change while its photo does not."""
    if record.file and row.error_kind:  # The row is of an attempt, and the record of its file.
        return record
    return record._replace(
        listing=part_of(row, Listing),
        source=record.source._replace(source_uri=row.source_uri or "", mask_uri=row.mask_uri),
        failure=record.failure if row.error_kind else None,
    )
