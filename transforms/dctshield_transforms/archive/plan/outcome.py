"""The part of `decide` that says how a photo stands: its failure, and its results rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dctshield_transforms.archive.model import failures
from dctshield_transforms.archive.model.failures import TRANSIENT
from dctshield_transforms.archive.model.records import BARRED, Failure, Record, row_of
from dctshield_transforms.archive.model.rows import MAIN, REWORKED, ResultRow
from dctshield_transforms.archive.model.rules import Rules
from dctshield_transforms.archive.model.task import Action, Amendment, Cause, Rest, Task, digest
from dctshield_transforms.archive.plan import judge


def rows(
    task: Task, action: Action, reason: str, amended: Sequence[Amendment], rules: Rules
) -> list[ResultRow]:
    """One results row for each input row of the task."""
    if not task.listing:
        return []
    own = task.record
    if own and isinstance(action, Rest) and action.as_recorded:
        row = _row_as_recorded(task, own, action.failure, amended, rules)
    else:
        failure = failure_of(task, action, rules)
        name = own.name if own and not task.unproven else task.name
        reason = task.reason or (_reason_of_fault(task) if failure else reason)
        row = row_of(task.listing, task.source, task.settings, failure, name=name or None)
        row = row._replace(reason=None if failure == BARRED else reason)
    if any(amendment.unpublishes for amendment in amended if amendment.before is own):
        row = row._replace(effect="removed")
    again: dict[str, Any] = {"reason": "duplicate", "effect": None}
    return [row, *(row._replace(**again, **listing._asdict()) for listing in task.duplicates)]


def failure_of(task: Task, action: Action, rules: Rules) -> Failure | None:
    """The failure with which a task rests, with what later runs need to know about it."""
    if not isinstance(action, Rest):
        return None
    failure, last = action.failure, task.record and task.record.failure
    if not failure or action.as_recorded or failure == BARRED:
        return failure
    if task.failure:
        away = task.unreadable and task.unreadable.error_kind in TRANSIENT
        looked = was_looked_at(task) or (task.source.source_sha256 and not away)
        return failure._replace(attempt_hash=_look(task) if looked else None)
    attempts = 1 + ((last.attempts or 0) if last and last.attempt_hash == task.attempt_hash else 0)
    due = failures.retry_after(attempts, rules.now) if failure.error_kind in TRANSIENT else None
    return failure._replace(attempt_hash=task.attempt_hash, attempts=attempts, retry_after=due)


def was_looked_at(task: Task) -> bool:
    """Whether an earlier run has read this version of a source whose row fails."""
    failure = task.record and task.record.failure
    return bool(task.source.source_version and failure and failure.attempt_hash == _look(task))


def labelled(
    task: Task, origins: Mapping[str, Record], parts: Mapping[str, Record], rules: Rules
) -> Record:
    """The record that these parts make, with the `reason` and the `effect` of each."""
    own = task.record or Record("")
    done = {r: _labelled(task, r, origins.get(r), part, rules) for r, part in parts.items()}
    record = Record.joined(done)
    if record.reason == "refreshed" and (
        any(file.reason != "refreshed" for file in record.renditions)
        or any(file.rendition not in parts for file in own.renditions)
    ):
        return record._replace(reason="renditions")
    return record


def _labelled(
    task: Task, rendition: str, origin: Record | None, part: Record, rules: Rules
) -> Record:
    own = task.record.part(rendition) if task.record else Record("")
    paid = task.reason if task.reason not in REWORKED else "missing" if own.files else "new"
    if not origin:
        return part._replace(reason=paid if rendition in task.solved else "refreshed")
    old, new = origin.files[0], part.files[0]
    if origin != own and origin.key == part.key and new.computed_in == rules.run_id:
        return part._replace(reason=origin.reason, effect=origin.effect)  # A retried bundle.
    reasons = (
        (paid, rendition in task.solved or part.failure not in (None, own.failure)),
        ("floor", old.status != new.status),
        ("metadata", old.output_sha256 != new.output_sha256),
        ("renamed", own.files and own.name != part.name),
        ("refreshed", True),
    )
    reason = next(reason for reason, applies in reasons if applies)
    return part._replace(reason=reason, effect=_effect(task, own, part))


def _effect(task: Task, own: Record, record: Record) -> str | None:
    """What placing one part does to the published file of the photo's own part."""
    if not own.is_published or task.has_lost(own):
        return "added" if record.is_published else None
    old, new = own.files[0], record.files[0]
    effects = (
        ("removed", not record.is_published),
        ("replaced", old.computed_in != new.computed_in or not own.has_picture_of(record.source)),
        ("renamed", own.name != record.name),
        ("rewritten", old.output_sha256 != new.output_sha256),
    )
    return next((effect for effect, applies in effects if applies), None)


def _look(task: Task) -> str:
    return digest("looked at", task.source.source_version)


def _reason_of_fault(task: Task) -> str:
    if not (task.record and task.failure):
        return "new"
    last = task.record.failure
    return "retry" if last and last.error_kind == task.failure.error_kind else "changed"


def _row_as_recorded(
    task: Task, own: Record, failure: Failure | None, amended: Sequence[Amendment], rules: Rules
) -> ResultRow:
    assert task.listing
    noted = next((a.after for a in amended if a.cause == Cause.NOTE), None)
    shown = (noted or own)._replace(listing=task.listing, failure=failure)
    row = (shown._replace(files=()) if failure else shown).as_row()
    outdated = not failure and any(v.outdated for v in judge.verdicts(task, own, rules))
    columns: dict[str, Any] = {"source_uri": task.source.source_uri, "outdated": outdated}
    columns["renditions"] = renditions = shown.renditions
    if not task.placed:
        repeated: dict[str, Any] = {"reason": "refreshed" if noted else "unchanged", "effect": None}
        columns |= repeated | {"renditions": tuple(f._replace(**repeated) for f in renditions)}
    elif failure and isinstance(solved := task.solved.get(MAIN), Record):  # Paid for, and weak.
        columns |= {c: getattr(solved.file, c) for c in ("steps", "seconds", "device")}
    is_old = not task.placed or (own.reason == "refreshed" and row.computed_in != rules.run_id)
    if row.status == "protected" and is_old:
        columns["status"] = "unchanged"
    return row._replace(mask_uri=task.source.mask_uri, **columns)
