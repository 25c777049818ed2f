"""The part of `decide` that says what becomes of a photo's records, and so which files go."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence

from dctshield_transforms.archive.model.failures import TRANSIENT
from dctshield_transforms.archive.model.records import BARRED, Failure, Record, Source
from dctshield_transforms.archive.model.rules import Rules
from dctshield_transforms.archive.model.task import Action, Amendment, Cause, Rest, Task
from dctshield_transforms.archive.plan import judge

_DIGESTS = ("source_sha256", "picture_sha256", "rendering_sha256", "sidecar_sha256")
_MASK_COLUMNS = ("mask_uri", "mask_version", "mask_sha256")
_LOCATIONS = operator.attrgetter("source_uri", "mask_uri", "sidecar_uri")
_MAX_RETIRED = 32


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


def renewed(task: Task, rules: Rules, origin: Record | None = None) -> Record:
    """A record without files of the source as it is now, which carries on the photo's history.

    Given the `origin` of the files that it will get, it has the mask that those were made with.
    """
    past = () if task.unproven else task.records
    source = _completed(task.source, [origin, *past] if origin else past)
    if origin and not origin.has_mask_of(source):
        source = source._replace(**{c: getattr(origin.source, c) for c in _MASK_COLUMNS})
    same = [r for r in past if r.source.source_sha256 and not r.shows_other_picture_than(source)]
    aliases: set[str | None] = {*source.aliases, *(a for r in same for a in r.source.aliases)}
    if origin:
        # A record of schema 1 knows its picture only by the bytes of its source.
        aliases |= {*origin.source.aliases, origin.shown} - {source.rendering_sha256}
    retired = {picture: run for r in past for picture, run in r.retired_pictures.items()}
    for record in past:
        if record.shows_other_picture_than(source):
            known_by = record.shown, record.source.source_sha256, *record.source.aliases
            retired |= dict.fromkeys(filter(None, known_by), rules.run_id)
    return Record(
        task.name,
        task.listing or task.records[0].listing,
        source._replace(aliases=tuple(sorted(filter(None, aliases)))),
        task.settings,
        reason=task.reason,
        picture_since=same[0].picture_since if same else rules.run_id,
        retired_pictures=dict(sorted(retired.items(), key=lambda item: item[1])[-_MAX_RETIRED:]),
    )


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
            known = _completed(now, [record])._replace(aliases=known.aliases)
        return record._replace(listing=task.listing, source=known, failure=failure)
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


def _completed(source: Source, records: Sequence[Record]) -> Source:
    """A source with the digests that these records have for its unread, unchanged parts."""
    for record in records:
        columns = _DIGESTS * record.has_metadata_of(source)
        columns += ("mask_sha256",) * record.has_mask_of(source)
        known = {c: getattr(source, c) or getattr(record.source, c) for c in columns}
        source = source._replace(**known)
    return source
