"""Making amendments: at the end of a run, and for `prune`.

Files go before their records do, so if this is cut short, doing it again finishes it.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable

from dctshield.photos.writing import with_policy
from dctshield_transforms.archive.apply import files
from dctshield_transforms.archive.model import changes
from dctshield_transforms.archive.model.records import MIXED_METADATA
from dctshield_transforms.archive.model.rows import now
from dctshield_transforms.archive.model.task import Amendment, Cause
from dctshield_transforms.archive.state.ledger import Ledger, Records
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.storage import StorageError
from dctshield_transforms.storage.threads import thread_map


@dataclasses.dataclass
class Swept:
    """What a sweep has done."""

    #: Published files that were `removed` or `rewritten`, and the photos left `orphaned`.
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    #: The storage faults that left an amendment undone.
    faults: list[str] = dataclasses.field(default_factory=list)


def sweep(output: Output, shard: str, amendments: Iterable[Amendment], run_id: str = "") -> Swept:
    """Make one shard's amendments, and fold it. A file that cannot be changed stops no other."""
    sweeper = _Sweeper(output, run_id)
    while True:
        Ledger(output).fold(shard, lambda records: sweeper.amend(records, amendments), ended=run_id)  # noqa: B023
        lax, sweeper.lax = sweeper.lax, []
        if not lax:
            return sweeper.swept
        amendments = list(filter(None, thread_map(sweeper.restrict, lax)))


class _Sweeper:
    def __init__(self, output: Output, run_id: str) -> None:
        self._output, self._run_id = output, run_id
        self.swept = Swept()
        #: The amendments of metadata. They store records of their own, so they follow the fold.
        self.lax: list[Amendment] = []

    def amend(self, records: Records, amendments: Iterable[Amendment]) -> None:
        by_cause = collections.defaultdict(list)
        for amendment in amendments:
            by_cause[amendment.cause].append(amendment)
        for note in by_cause.pop(Cause.NOTE, ()):
            if _is_current(note, records):
                _replace(note, records)
        lax, orphans = by_cause.pop(Cause.METADATA, ()), by_cause.pop(Cause.ORPHAN, ())
        self._remove([a for some in by_cause.values() for a in some], records)
        for amendment in lax:
            assert amendment.after
            record, policy = records.get(amendment.after.key), amendment.after.settings.metadata
            is_mixed = (
                record and record.files and record.settings.metadata_version == MIXED_METADATA
            )
            if record and (is_mixed or _is_current(amendment, records)):
                settings = changes.with_policy(record.settings, policy, filtered=True)
                self.lax.append(
                    Amendment(Cause.METADATA, record, record._replace(settings=settings))
                )
        self.swept.counts["orphaned"] += sum(_is_current(orphan, records) for orphan in orphans)

    def restrict(self, amendment: Amendment) -> Amendment | None:
        """Rewrite a record's files under its new policy. One that is not whole is deleted."""
        _, before, after = amendment
        assert before
        assert after
        try:
            if not (old := files.read(self._output, before)):
                return Amendment(Cause.LEFTOVER, before, None)
            if len(old) < len(before.files):
                whole = before._replace(files=tuple(f for f in before.files if f.rendition in old))
                files.remove(self._output, before.name, whole, [self._output.located(before)])
            new = {
                r: with_policy(data, after.settings.metadata or "none") for r, data in old.items()
            }
            files.place(self._output, files.with_digests(after, new), new, [before], self._run_id)
        except StorageError as error:
            self.swept.faults.append(str(error))
        else:
            changed = (rendition for rendition in old if new[rendition] != old[rendition])
            self.swept.counts["rewritten"] += len(before.published.intersection(changed))
        return None

    def _remove(self, removals: list[Amendment], records: Records) -> None:
        by_name = collections.defaultdict(list)
        amended = dict(records) if removals else {}
        for removal in removals:
            if removal.before and _is_current(removal, amended):
                by_name[removal.name].append((removal.cause, amended[removal.before.key]))
                _replace(removal, amended)
        holders = {record.name: record for record in amended.values() if record.files}

        def remove(name: str) -> int | StorageError:
            past = [self._output.located(record) for _, record in by_name[name] if record.files]
            try:
                return files.remove(self._output, name, holders.get(name), past) if past else 0
            except StorageError as error:
                return error

        stuck = set()
        for name, removed in zip(by_name, thread_map(remove, by_name), strict=True):
            if isinstance(removed, StorageError):
                self.swept.faults.append(str(removed))
                stuck.add(name)
            elif any(cause != Cause.SECOND_NAME for cause, _ in by_name[name]):
                self.swept.counts["removed"] += removed
        for removal in removals:
            if removal.name not in stuck and _is_current(removal, records):
                _replace(removal, records)


def _is_current(amendment: Amendment, records: Records) -> bool:
    """Whether the record is still the one that `decide` saw. Another may have taken its files."""
    _, before, after = amendment
    if before is None:
        return after is not None and after.key not in records
    record = records.get(before.key)
    if record is None or record.recorded_at != before.recorded_at:
        return False
    return bool(record.files) or not (after and after.files)


def _replace(amendment: Amendment, records: Records) -> None:
    cause, before, after = amendment
    if before is not None and after == before:
        return
    if before:
        del records[before.key]
    if after:
        stamp = (
            after.recorded_at if cause == Cause.NOTE else now(after=before and before.recorded_at)
        )
        records[after.key] = after._replace(recorded_at=stamp)
