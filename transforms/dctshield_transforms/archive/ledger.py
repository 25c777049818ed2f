"""What is known of each photo across runs: the tables in `current/` and the records in `state/`.

Photos are spread over shards by name. A fold writes a shard's new table under a new name, and only
then deletes the tables and records that it read. So no crash and no overlapping run loses a row;
at worst a shard has two tables for a while, and the row recorded last wins.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator

from dctshield_transforms import locations
from dctshield_transforms.archive.faults import RunError
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.rows import ResultRow, from_parquet, from_stored, to_parquet
from dctshield_transforms.archive.run import new_id
from dctshield_transforms.storage.threads import thread_map

Rows = dict[str, ResultRow]

# Part of the stored format.
_SHARDS = 32
_ATTEMPTS = 10


def shard_of(name: str) -> str:
    return f"{hashlib.sha256(name.encode()).digest()[0] % _SHARDS:02}"


class Ledger:
    """One row a photo, by name."""

    def __init__(self, output: Output) -> None:
        self._output = output

    def shards(self) -> list[str]:
        """The shards that hold a row."""
        unfolded = self.unfolded_shards()
        return sorted({*unfolded, *(table[:2] for table in self._tables())})

    def unfolded_shards(self) -> list[str]:
        """The shards that have records, or several tables."""
        tables = [table[:2] for table in self._tables()]
        doubled = {shard for shard in tables if tables.count(shard) > 1}
        folders = filter(str.isdigit, self._output.names_in("state"))
        return sorted(doubled.union(shard for shard in folders if any(self._records(shard))))

    def rows(self) -> Iterator[ResultRow]:
        """Every row, with one shard in memory at a time, and its `output_uri` as it is today."""
        for shard in self.shards():
            for row in self.read(shard).values():
                yield row._replace(output_uri=row.output_path and self._output.uri(row.output_path))

    def read(self, shard: str) -> Rows:
        return self._load(shard)[0]

    def record(self, row: ResultRow, work: str) -> None:
        """Make a finished photo durable. `work` names what was done to it, for `recorded`."""
        self._output.write_json(
            _record_path(row, work), {**row._asdict(), "extra": dict(row.extra)}
        )

    def recorded(self, row: ResultRow, work: str) -> ResultRow | None:
        """The outcome of this same work, if another attempt has just finished it."""
        return self._read_record(_record_path(row, work))

    def fold(self, shard: str, amend: Callable[[Rows], None] | None = None) -> None:
        """Merge a shard into one table. `amend` may change its rows in place."""
        for _ in range(_ATTEMPTS):
            rows, tables, records = self._load(shard)
            before = dict(rows)
            if amend:
                amend(rows)
                amend = None
            if rows == before and not records and len(tables) <= 1:
                return
            if rows:
                table = to_parquet(rows[name] for name in sorted(rows))
                self._output.write(f"current/{shard}-{new_id()}.parquet", table)
            for _ in thread_map(self._output.delete, tables + records):
                pass
            if len(self._tables(shard)) <= 1:
                return

    def takedowns(self) -> Iterator[ResultRow]:
        """The photos that must not be published again."""
        for name in self._output.names_in("takedowns"):
            if name.endswith(".parquet") and (data := self._output.read(f"takedowns/{name}")):
                yield from from_parquet(data)

    def add_takedowns(self, rows: Iterable[ResultRow]) -> None:
        self._output.write(f"takedowns/{new_id()}.parquet", to_parquet(rows))

    def _tables(self, shard: str = "") -> list[str]:
        names = self._output.names_in("current")
        return [name for name in names if name.startswith(shard) and name.endswith(".parquet")]

    def _records(self, shard: str) -> Iterator[str]:
        for entry in self._output.store.files(self._output.uri(f"state/{shard}")):
            if entry.uri.endswith(".json"):
                yield f"state/{shard}/{locations.name_of(entry.uri)}"

    def _read_record(self, path: str) -> ResultRow | None:
        values = self._output.read_json(path)
        return from_stored(values) if values else None

    def _load(self, shard: str) -> tuple[Rows, list[str], list[str]]:
        """A shard's rows, and the paths of the tables and records that they came from."""
        paths = list(self._records(shard))
        # Records first: one that another run's fold deletes meanwhile is in a table by then.
        records = list(filter(None, thread_map(self._read_record, paths)))
        for _ in range(_ATTEMPTS):
            tables = [f"current/{name}" for name in self._tables(shard)]
            files = list(filter(None, map(self._output.read, tables)))
            if len(files) == len(tables):
                return _latest(itertools.chain(*map(from_parquet, files), records)), tables, paths
        raise RunError(f"{self._output.uri('current')}: cannot read the table of shard {shard}")


def _record_path(row: ResultRow, work: str) -> str:
    digest = hashlib.sha256(f"{row.name}\0{work}".encode()).hexdigest()[:32]
    return f"state/{shard_of(row.name or '')}/{digest}.json"


def _latest(rows: Iterable[ResultRow]) -> Rows:
    latest: Rows = {}
    for row in rows:
        other = latest.get(row.name or "")
        if other is None or (row.recorded_at or "") >= (other.recorded_at or ""):
            latest[row.name or ""] = row
    return latest


def needs_noting(row: ResultRow) -> bool:
    """Whether a results row has news for `current/` that no record in `state/` holds."""
    if row.reason == "duplicate" or not row.name:
        return False
    return row.reason == "refreshed" or (row.status == "failed" and not row.recorded_at)


def note(rows: Rows, news: Iterable[ResultRow]) -> None:
    """Apply such rows. They never displace newer work, nor the row of a published file."""
    for row in news:
        name = row.name or ""
        known = rows.get(name)
        if row.reason == "refreshed":
            if known and known.recorded_at == row.recorded_at:
                rows[name] = row._replace(status=known.status, reason=known.reason)
        elif known and known.output_path:
            rows[name] = known._replace(error_kind=row.error_kind, error=row.error)
        elif not (known and known.recorded_at):
            rows[name] = row
