"""Judging a photo's files against what a task asks for. A `part` is the record of one file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dctshield.photos import policy_version
from dctshield_transforms.archive.model import changes
from dctshield_transforms.archive.model.changes import Difference
from dctshield_transforms.archive.model.failures import EARLIER_ATTEMPT
from dctshield_transforms.archive.model.records import Failure, Record, RecordedSettings
from dctshield_transforms.archive.model.rows import MAIN
from dctshield_transforms.archive.model.rules import KEEP, REPROTECT, Barred, Rules
from dctshield_transforms.archive.model.task import GuardedChange, Task, digest
from dctshield_transforms.storage.entry import is_same_version


class Verdict(NamedTuple):
    """What a run makes of a file that shows the right picture."""

    #: The reason for which it must be solved again, if it must.
    solve: str | None
    #: Whether it belongs in `weak/`.
    weak: bool
    #: Whether it stays although this run would make another.
    outdated: bool
    #: The solve that it would need has failed or was weak, and is not paid for again.
    failure: Failure | None
    #: The settings that would replace or remove it, or give it more metadata.
    guarded: tuple[Difference, ...]
    #: Whether the user has chosen to keep it despite those.
    kept: bool


def file(task: Task, part: Record, rules: Rules) -> Verdict:
    """Judge a file as if it showed the right picture and were still there."""
    made, published = part.files[0], part.is_published
    if is_dropped(task, made.rendition):
        dropping = Difference("renditions", made.rendition, None)
        more = changes.between(part.settings, task.settings).more_metadata
        guarded = (dropping, *more) if published else ()
        return Verdict(None, not published, False, None, guarded, rules.choice(guarded) == KEEP)
    if part.settings == task.settings and part.has_mask_of(task.source):  # As on most nights.
        return Verdict(None, not published, False, None, (), False)
    change = changes.between(part.settings, task.settings)
    weak = change.is_weak(made)
    guarded = (*change.pixels, *(change.limits if weak else ()), *change.more_metadata)
    guarded = guarded if published else ()
    kept = rules.choice(guarded) == KEEP
    reasons = (
        ("changed", not part.has_mask_of(task.source)),
        ("settings", not kept and (change.pixels or (weak and change.could_pass(made)))),
        ("reprotect", change.outdated and rules.given_choice == REPROTECT),
    )
    solve = next((reason for reason, applies in reasons if applies), None)
    failure = failed_solve(task, part, rules) if solve else None
    return Verdict(
        solve=None if failure else solve,
        weak=weak and not (published and (kept or failure)),
        outdated=(change.outdated or bool(change.pixels) or kept) and not failure,
        failure=failure,
        guarded=guarded,
        kept=kept,
    )


def verdicts(task: Task, record: Record, rules: Rules) -> list[Verdict]:
    return [file(task, record.part(made.rendition), rules) for made in record.files]


def is_dropped(task: Task, rendition: str) -> bool:
    """Whether this is a rendition that the run does not ask for."""
    return rendition != MAIN and rendition not in task.renditions


def is_barred(task: Task, barred: Barred) -> bool:
    """Whether the photo is taken down, as far as what is known of its source can tell."""
    return task.source in barred or any(
        r.has_bytes_of(task.source) or (barred.names_source(r.source) and not task.unproven)
        for r in task.records
        if r.source in barred
    )


def guarded_changes(task: Task, rules: Rules) -> Iterator[GuardedChange]:
    """What the run's settings would do to each of the photo's published files, given consent."""
    if not (task.record and task.listing) or task.failure:
        return
    for verdict in verdicts(task, task.record, rules):
        settings = {difference.setting for difference in verdict.guarded}
        if settings == {"metadata"}:
            yield "add metadata to", verdict.guarded
        elif settings:
            only_removes = settings <= {"metadata", "renditions", *changes.LIMITS}
            yield "remove" if only_removes else "replace", verdict.guarded


def seems_whole(task: Task, record: Record) -> bool:
    """Whether nothing says that one of the record's files is missing or changed."""
    if task.has_lost(record) or task.found is None or record.name != task.name:
        return not task.has_lost(record)
    versions = {found.path: found.entry.version for found in task.found if not found.is_old_copy}
    return all(
        is_same_version(versions[path], file.output_version, record.recorded_at)
        if path in versions
        else any(found.path == path for found in task.found)
        for path, file in record.paths.items()
    )


def needs_copying(task: Task, record: Record) -> bool:
    """Whether a public file lies only in an old images folder, or differs from its copy there."""
    paths, found = record.paths, task.found or ()
    in_place = {there.path for there in found if not there.is_old_copy}
    return any(
        there.path not in in_place or there.entry.size != paths[there.path].output_bytes
        for there in found
        if there.is_old_copy and there.path in paths
    )


def has_leftovers(task: Task, record: Record) -> bool:
    """Whether other files than the record's lie under its name, such as one in another format."""
    if task.found is None or record.name != task.name:
        # Without a listing, a record that is new or weak may still have its earlier file.
        is_new = task.placed and record is task.record
        return is_new or any(made.status == "weak" for made in record.files)
    return bool(record.files) and any(found.path not in record.paths for found in task.found)


def solve_hash(task: Task) -> str:
    """Identifies all that a task brings to the solver, besides the picture."""
    return digest(task.source.mask_version, changes.solve_hash(task.settings))


def failed_solve(task: Task, record: Record, rules: Rules) -> Failure | None:
    """The record's failure, if that is of the very solve that the task asks for."""
    failure = record.failure
    # `--retry-failed` does not repeat what this very run has tried on a copy of the photo.
    if not failure or (rules.retry_failed and (record.recorded_at or "") < rules.now):
        return None
    if failure.attempt_hash == EARLIER_ATTEMPT:
        return failure if record.has_mask_of(task.source) and not rules.given_choice else None
    return failure if failure.attempt_hash == solve_hash(task) else None


def policy_of(task: Task, rules: Rules) -> str:
    """The photo's metadata policy: the run's, unless the user has kept a stricter one."""
    own, policy = task.record, task.settings.metadata
    published = own and own.is_published and own.has_picture_of(task.source)
    if own and published and changes.keeps_more(policy, than=own.settings.metadata):
        kept = rules.choice([("metadata", own.settings.metadata, policy)]) == KEEP
        policy = own.settings.metadata if kept else policy
    assert policy
    return policy


def needs_metadata(task: Task, record: Record, rules: Rules) -> bool:
    """Whether the record's files must take their metadata from the source again."""
    has, policy = record.settings, policy_of(task, rules)
    current = (has.metadata, has.metadata_version or 1) == (policy, policy_version(policy))
    return has.metadata_filtered or not (current and record.has_metadata_of(task.source))


def restricted(record: Record, rules: Rules) -> RecordedSettings | None:
    """The record's settings under the run's policy, if its public files may hold more than that."""
    if not (rules.metadata and record.is_published):
        return None
    has = record.settings
    policy = has.metadata if changes.keeps_more(rules.metadata, has.metadata) else rules.metadata
    assert policy
    if (has.metadata, has.metadata_version or 1) == (policy, policy_version(policy)):
        return None
    return changes.with_policy(has, policy, filtered=True)
