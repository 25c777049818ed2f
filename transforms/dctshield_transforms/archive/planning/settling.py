"""From a task to its results row, or to the work that it needs, without reading a photo."""

from __future__ import annotations

import contextlib

from dctshield_transforms.archive import ledger
from dctshield_transforms.archive.planning import guard
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.planning.decisions import Decision, Need, decide
from dctshield_transforms.archive.planning.tasks import Stored, Task
from dctshield_transforms.archive.records import Record
from dctshield_transforms.archive.rows import ResultRow
from dctshield_transforms.archive.takedowns import SKIPPED
from dctshield_transforms.storage import StorageError
from dctshield_transforms.storage.entry import is_same_version


def settle(task: Task, context: Context) -> tuple[Task | ResultRow, guard.Fact | None]:
    """The work or the row, and what the run's settings put at stake."""
    record = task.earlier.record
    if _is_taken_down(task, context):
        return task.row(SKIPPED), None
    if other := _living_occupant(task, context):
        message = f"{other} has the output name {task.name}; prune it, or give another name"
        task = task._replace(name="").failed("name_taken", message)
    if task.failure:
        again = record and record.failure and record.failure.error_kind == task.failure.error_kind
        return task.row()._replace(
            reason="retry" if again else "changed" if record else "new"
        ), None

    decision = decide(task, record, _seems_whole(task.earlier), context)
    public = bool(
        record and record.is_published and (task.earlier.files or task.earlier.old_copies)
    )
    effect = _expected_effect(decision) if public else None
    at_stake = None
    if public and decision.change:
        at_stake = guard.REMOVES if decision.by_floor else guard.REPLACES, decision.change
    if decision.need:
        solve = decision.need == Need.SOLVE
        return task._replace(reason=decision.reason, effect=effect, needs_solve=solve), at_stake
    assert record
    return _as_before(task, record, decision, context), at_stake


def repeated(task: Task, record: Record) -> ResultRow:
    """The row of a task whose outcome is that of a record."""
    source = record.source._replace(
        source_uri=task.source.source_uri, mask_uri=task.source.mask_uri
    )
    file = None if record.failure else record.file
    return record._replace(listing=task.listing, source=source, file=file).as_row()


def _as_before(task: Task, record: Record, decision: Decision, context: Context) -> ResultRow:
    located = record.located(context.output)
    row = repeated(task, located._replace(failure=decision.failure, effect=None))
    # Rows shift in a manifest all the time, which is not worth writing a table for.
    noted = ledger.refreshed(located, row)._replace(listing=record.listing)
    is_new = noted != record or task.listing.extra != record.listing.extra
    return row._replace(
        status="unchanged" if row.status == "protected" else row.status,
        reason="refreshed" if is_new else "unchanged",
        outdated=decision.outdated and not decision.failure,
    )


def _is_taken_down(task: Task, context: Context) -> bool:
    takedowns, record = context.takedowns, task.earlier.record
    return bool(takedowns.all) and (
        takedowns.holds(task.name, task.source)
        or bool(record and takedowns.holds(record.name, record.source))
    )


def _living_occupant(task: Task, context: Context) -> str | None:
    """Another source that is published under the task's name. Few tasks have one to look up."""
    record = task.occupant.record
    if not (record and record.file):
        return None
    with contextlib.suppress(StorageError):
        if not context.run.source_store.is_file(record.source.source_uri):
            return None
    return record.source.source_uri


def _seems_whole(stored: Stored) -> bool:
    record = stored.record
    if not (record and record.file):
        return False
    if entry := stored.files.get(record.path or ""):
        return is_same_version(entry.version, record.file.output_version, record.recorded_at)
    return any(path == record.path for path, _ in stored.old_copies)


def _expected_effect(decision: Decision) -> str | None:
    if decision.need == Need.SOLVE:
        return "replaced"
    if decision.weak:
        return "removed"
    return {"metadata": "rewritten", "renamed": "renamed"}.get(decision.reason)
