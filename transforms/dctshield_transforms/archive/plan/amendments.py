"""The part of `decide` that says what becomes of a photo's records, and so which files go."""

from __future__ import annotations

import operator
from collections.abc import Iterator

from dctshield_transforms.archive.model.failures import TRANSIENT
from dctshield_transforms.archive.model.records import BARRED, Failure, Record
from dctshield_transforms.archive.model.rows import File
from dctshield_transforms.archive.model.rules import Rules
from dctshield_transforms.archive.model.task import Action, Amendment, Cause, Rest, Task
from dctshield_transforms.archive.plan import judge
from dctshield_transforms.archive.plan.lineage import completed, renewed

_LOCATIONS = operator.attrgetter("source_uri", "mask_uri", "sidecar_uri")


def amendments(
    task: Task, action: Action, failure: Failure | None, rules: Rules
) -> Iterator[Amendment]:
    """The changes to the task's records that no worker's action will make."""
    if not task.records and failure and failure != BARRED and task.name:
        yield Amendment(Cause.NOTE, None, renewed(task, rules)._replace(failure=failure))
    elif not task.records and failure == BARRED and task.source.source_sha256:
        yield Amendment(Cause.NOTE, None, _without_columns(renewed(task, rules)))
    for record in task.records:
        causes = (cause for cause, applies in _removals(task, record, action, rules) if applies)
        if cause := next(causes, None):
            after = _after_removal(task, record, cause, failure, rules)
            yield from [Amendment(cause, record, after)] * (after != record)
        else:
            yield from _upkeep(task, record, action, failure, rules)


def _removals(
    task: Task, record: Record, action: Action, rules: Rules
) -> Iterator[tuple[Cause, object]]:
    """Each cause for which a record's files must go, with whether it applies."""
    yield Cause.TAKEN_DOWN, record.source in rules.barred
    yield Cause.UNWANTED, task.pruned == Cause.UNWANTED
    # A picture that has been replaced elsewhere stays public only if its source is surely there.
    is_retired = task.retired_in > (record.picture_since or "")
    yield Cause.SUPERSEDED, is_retired and task.is_gone is not False
    if record is not task.record:
        yield Cause.LEFTOVER, not task.records[0].is_published
        yield Cause.SECOND_NAME, not _may_stay_beside(task, record, action)
    elif isinstance(action, Rest) and not (action.as_recorded or task.unproven):
        yield Cause.TAKEN_DOWN, action.failure == BARRED
        is_replaced = task.is_decoded and record.shows_other_picture_than(task.source)
        yield Cause.CHANGED, record.files and is_replaced
        yield Cause.NO_PHOTO, record.files and _is_no_photo_now(task, record)
        yield Cause.LEFTOVER, task.has_lost(record)


def _may_stay_beside(task: Task, second: Record, action: Action) -> bool:
    """A true copy under a second name stays until `prune`, unless the manifest names the photo."""
    first = task.records[0]
    has_its_name = task.is_named and first.name == task.name and isinstance(action, Rest)
    is_true = (
        second.is_published
        and second.published <= first.published
        and second.name != first.name
        and second.source.source_sha256 == first.source.source_sha256
    )
    return is_true and not (has_its_name or task.pruned)


def _is_no_photo_now(task: Task, record: Record) -> bool:
    """Whether a changed source can never be decoded. A mistake in the options does not count."""
    if not task.unreadable or record.has_bytes_of(task.source):
        return False
    kind = task.unreadable.error_kind
    lowered = kind == "too_large" and task.settings.limits != record.settings.limits
    return not (kind in TRANSIENT or kind == "decoder_timeout" or lowered)


def _after_removal(
    task: Task, record: Record, cause: Cause, failure: Failure | None, rules: Rules
) -> Record | None:
    """What the ledger keeps of a record whose files go."""
    if record is not task.record or task.pruned or cause == Cause.SUPERSEDED:
        return None
    if cause != Cause.TAKEN_DOWN:
        return renewed(task, rules)._replace(name=record.name, failure=failure, effect="removed")
    # Its digests are kept, so that later runs know a copy without reading it.
    if task.listing and task.is_decoded and failure == BARRED:
        return _without_columns(renewed(task, rules)._replace(name=record.name))
    return _without_columns(record)


def _without_columns(record: Record) -> Record:
    """The record of a taken-down photo: no files, and none of the manifest's other columns."""
    return record._replace(listing=record.listing._replace(extra={}), files=(), failure=BARRED)


def _upkeep(
    task: Task, record: Record, action: Action, failure: Failure | None, rules: Rules
) -> Iterator[Amendment]:
    """The amendments of a record whose files stay."""
    if record is task.record and task.listing and isinstance(action, Rest) and not task.placed:
        noted = _noted(task, record, action, failure, rules)
        # Rows shift in a manifest all the time, which is not worth writing a table for.
        if noted[2:] != record[2:] or noted.listing.extra != record.listing.extra:
            yield Amendment(Cause.NOTE, record, noted)
            record = noted
    if settings := judge.restricted(record, rules):
        yield Amendment(Cause.METADATA, record, record._replace(settings=settings))
    if judge.has_leftovers(task, record):
        yield Amendment(Cause.LEFTOVER, record, record)
    if task.is_gone and record.is_published:
        yield Amendment(Cause.ORPHAN, record, record)


def _noted(task: Task, record: Record, rest: Rest, failure: Failure | None, rules: Rules) -> Record:
    """A record with what can change while its files do not."""
    assert task.listing
    if rest.as_recorded:
        now, known = task.source, record.source
        differs = now.source_sha256 or _LOCATIONS(now) != _LOCATIONS(known)
        if differs and record.has_metadata_of(now) and record.has_mask_of(now):
            known = completed(now, [record])._replace(aliases=known.aliases)
        files = tuple(_without_past_failure(task, record, file, rules) for file in record.files)
        return record._replace(listing=task.listing, source=known, files=files, failure=failure)
    assert failure
    if task.unproven:
        return record
    if not record.files and (task.is_decoded or failure.error_kind not in TRANSIENT):
        fresh = renewed(task, rules)
        return fresh._replace(name=record.name, failure=failure, recorded_at=record.recorded_at)
    # A source that is away for a night does not erase what an attempt has found out.
    if record.failure and record.failure.error_kind not in TRANSIENT and not failure.attempt_hash:
        return record
    return record._replace(listing=task.listing, failure=failure)


def _without_past_failure(task: Task, record: Record, file: File, rules: Rules) -> File:
    """A rendition forgets a failed attempt once the run no longer asks for that attempt."""
    if file.error_kind and not judge.file(task, record.part(file.rendition), rules).failure:
        return file._replace(error_kind=None, error=None, attempt_hash=None)
    return file
