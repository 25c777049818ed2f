"""What a photo needs, and why. Nothing here touches storage.

Planning asks with the versions from listings. A worker asks again when it has the source's bytes,
and again when it has its picture, since each may show that less is needed.
"""

from __future__ import annotations

import datetime
import enum
from typing import NamedTuple

from dctshield_transforms.archive import changes, faults
from dctshield_transforms.archive.planning.context import KEEP, Context
from dctshield_transforms.archive.planning.tasks import Task
from dctshield_transforms.archive.records import Failure, Record, Source
from dctshield_transforms.archive.rows import now
from dctshield_transforms.storage.entry import is_same_version

#: Why a photo needs work, in the order in which `--limit` admits them. A change may be a redaction,
#: so it goes first; what failed before goes last, so that it cannot use up every night's limit.
REASONS = (
    *("changed", "metadata", "floor", "missing", "renamed", "moved", "new"),
    *("settings", "reprotect", "retry"),
)

#: A transient failure is tried again by the next run until it has happened this often.
PROMPT_ATTEMPTS = 3
_MAX_PAUSE_DAYS = 32


class Need(enum.IntEnum):
    """Each includes those before it."""

    NOTHING = 0
    #: A new record. The file's bytes stay, though it may move.
    RECORD = 1
    #: The file is written again around the same image data.
    METADATA = 2
    SOLVE = 3


class Decision(NamedTuple):
    need: Need
    reason: str
    #: Whether the recorded file belongs in `weak/`.
    weak: bool = False
    #: Whether the recorded file stays though this run would make another.
    outdated: bool = False
    #: The recorded failure, where that still stands.
    failure: Failure | None = None
    #: The settings that would replace or remove the published file, in words.
    change: str | None = None
    #: Whether those are floors alone.
    by_floor: bool = False


def decide(task: Task, record: Record | None, whole: bool, context: Context) -> Decision:
    """What `task` needs if it starts from `record`, whose file may be `whole` or not."""
    if record is None:
        return Decision(Need.SOLVE, "new")
    if record.file:
        decision = _with_file(task, record, whole, context)
    else:
        decision = _without_file(task, record, context)
    failure = record.failure
    if not (decision.need and failure and failure.attempt_hash == task.attempt_hash):
        return decision
    if _is_due(failure, task, context):
        return decision._replace(reason="retry")
    return decision._replace(need=Need.NOTHING, reason="unchanged", failure=failure)


def same_bytes(source: Source, record: Record) -> bool:
    known = record.source
    if source.source_sha256 and known.source_sha256:
        return source.source_sha256 == known.source_sha256
    return is_same_version(source.source_version, known.source_version, record.recorded_at)


def same_picture(source: Source, record: Record) -> bool:
    """Whether a source is known to differ from the recorded one in its metadata at most."""
    rendering = source.rendering_sha256
    return same_bytes(source, record) or (
        rendering is not None and rendering == record.source.rendering_sha256
    )


def same_mask(source: Source, record: Record) -> bool:
    known = record.source
    if not (source.mask_uri and known.mask_uri):
        return source.mask_uri == known.mask_uri
    if source.mask_sha256 and known.mask_sha256:
        return source.mask_sha256 == known.mask_sha256
    return is_same_version(source.mask_version, known.mask_version, record.recorded_at)


def retry_after(attempts: int) -> str | None:
    """When to try a transient failure again: at once at first, then after 2, 4 and more days."""
    if attempts < PROMPT_ATTEMPTS:
        return None
    days = min(_MAX_PAUSE_DAYS, 2 ** (attempts - PROMPT_ATTEMPTS + 1))
    # Half a day less, so that the nightly run on that day does not come a minute too early.
    due = datetime.datetime.fromisoformat(now()) + datetime.timedelta(days=days - 0.5)
    return due.isoformat(timespec="seconds")


def _with_file(task: Task, record: Record, whole: bool, context: Context) -> Decision:
    assert record.file
    change, options = changes.between(record.making, task.making), context.run.options
    weak, stake, keep = change.is_weak(record.file), None, False
    if record.is_published:
        stake = ", ".join([*change.pixels, *(change.floors.values() if weak else ())]) or None
        # Without any choice, the guard stops a run whose own photo this is.
        keep = stake is not None and context.choice(stake) == KEEP
    reason = None
    if not same_mask(task.source, record):
        reason = "changed"
    elif not keep and (
        change.pixels or (weak and change.floors and change.could_pass(record.file))
    ):
        reason = "settings"
    elif change.outdated and options.reprotect:
        reason = "reprotect"

    # A solve that came out weak or failed, and left this file in place, is not paid for again.
    failure = record.failure
    tried = reason and failure and failure.attempt_hash == task.solve_hash
    stands = failure if tried and not options.retry_failed else None
    weak = weak and not (record.is_published and (keep or stands))
    outdated = change.outdated or bool(change.pixels) or keep
    decision = Decision(Need.NOTHING, "unchanged", weak, outdated, stands, stake, not change.pixels)

    def needs(need: Need, reason: str) -> Decision:
        return decision._replace(need=need, reason=reason)

    if not same_picture(task.source, record):
        return needs(Need.SOLVE, "changed")
    if reason and not stands:
        return needs(Need.SOLVE, reason)
    if not whole and not weak:  # Nobody needs to keep weak files.
        return needs(Need.SOLVE, "missing")
    if change.metadata or not same_bytes(task.source, record):
        return needs(Need.METADATA, "metadata")
    if weak == record.is_published:
        return needs(Need.RECORD, "floor")
    if record.name != task.name:
        return needs(Need.RECORD, "renamed")
    return needs(Need.RECORD, "missing") if _has_files_to_clear(task, record) else decision


def _without_file(task: Task, record: Record, context: Context) -> Decision:
    failure = record.failure
    assert failure
    if not (same_bytes(task.source, record) and same_mask(task.source, record)):
        return Decision(Need.SOLVE, "changed")
    if changes.between(record.making, task.making):
        return Decision(Need.SOLVE, "settings")
    # A takedown that still holds is seen before this is asked.
    lapsed = failure.error_kind in faults.TRANSIENT or failure.error_kind == faults.TAKEN_DOWN
    raised = (
        failure.error_kind in faults.OVER_A_LIMIT and task.making.limits != record.making.limits
    )
    if lapsed or raised or (context.run.options.retry_failed and failure.status == "failed"):
        return Decision(Need.SOLVE, "retry")
    return Decision(Need.NOTHING, "unchanged", failure=failure)


def _is_due(failure: Failure, task: Task, context: Context) -> bool:
    if context.run.options.retry_failed:
        return True
    if failure.error_kind in faults.TRANSIENT:
        return (failure.retry_after or "") <= now()
    return not task.source.source_version  # Then nothing shows whether the source has changed.


def _has_files_to_clear(task: Task, record: Record) -> bool:
    """Whether the source has any file but the recorded one and true copies of it."""
    assert record.file
    right = (record.path, record.file.output_bytes)
    stored = task.earlier
    return (
        (record.is_published and record.path not in stored.files)
        or any(path != record.path for path in stored.files)
        or any((path, entry.size) != right for path, entry in stored.old_copies)
        or bool(stale_copies(task, record))
    )


def stale_copies(task: Task, record: Record) -> list[Record]:
    """The source's second copies that must go. A true one keeps its name until `prune`."""

    def is_true(copy: Record) -> bool:
        same = copy.source.source_sha256 == record.source.source_sha256
        policy_changed = changes.between(copy.making, record.making).metadata
        return same and record.is_published and not policy_changed

    return [copy for copy in task.second_copies if task.is_named or not is_true(copy)]
