"""The one function that decides what becomes of a photo. It reads and writes nothing.

Planning asks it with what listings show. A worker carries out the answer and asks again with what
it has learnt, until the answer is `Rest`. `prune` and `verify` ask it too.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dctshield_transforms.archive.model import changes
from dctshield_transforms.archive.model.failures import OVER_A_LIMIT, TAKEN_DOWN, TRANSIENT
from dctshield_transforms.archive.model.records import BARRED, Failure, Record
from dctshield_transforms.archive.model.rows import main_figure
from dctshield_transforms.archive.model.rules import Rules
from dctshield_transforms.archive.model.task import Action, Decision, Place, Rest, Step, Task
from dctshield_transforms.archive.plan import judge, outcome
from dctshield_transforms.archive.plan.amendments import amendments, renewed

_STAYS = "; the published file stays"


class _Need(NamedTuple):
    """Why a photo's own record does not satisfy its task, and what a forecast should expect."""

    reason: str
    may_solve: bool = True
    effect: str | None = "replaced"


def decide(task: Task, rules: Rules) -> Decision:
    """The next action for a photo, and its rows and amendments if the run does no more for it."""
    need = _need(task, rules) if task.listing and not task.failure else None
    action = next(filter(None, (rule(task, rules, need) for rule in _RULES)))
    reason, may_solve, effect = need or ("changed", False, None)
    amended = list(amendments(task, action, outcome.failure_of(task, action, rules), rules))
    return Decision(
        action,
        outcome.rows(task, action, reason, amended, rules),
        amended,
        judge.guarded_change(task, rules),
        may_solve=may_solve,
        effect=effect if task.record and task.record.is_published else None,
    )


def _leave_unlisted(task: Task, rules: Rules, need: _Need | None) -> Action | None:
    """Nothing is made for a photo that the input does not list. Its amendments still apply."""
    return None if task.listing else Rest()


def _skip_taken_down(task: Task, rules: Rules, need: _Need | None) -> Action | None:
    """A source that has been fetched is decoded even so, in case its takedown lacks the picture."""
    if not judge.is_barred(task, rules.barred):
        return None
    return Step.DECODE if _next_read(task) == Step.DECODE else Rest(BARRED)


def _rest_once_placed(task: Task, rules: Rules, need: _Need | None) -> Action | None:
    return Rest(task.records[0].failure, as_recorded=True) if task.placed else None


def _look_at_failed(task: Task, rules: Rules, need: _Need | None) -> Action | None:
    """A row that fails still has its changed source read, since that may be a redaction."""
    if not (failure := task.failure or task.error):
        return None
    own = task.record
    in_doubt = own and own.files and not own.has_bytes_of(task.source)
    read = _next_read(task) if in_doubt and not outcome.was_looked_at(task) else None
    return read or Rest(failure)


def _repeat_outcome(task: Task, rules: Rules, need: _Need | None) -> Action | None:
    """Nothing is done twice: neither what has worked, nor what has failed and is not due again."""
    if not (own := task.record):
        return None
    if need is None:
        failure = judge.files(task, own, rules).failure if own.files else own.failure
        return Rest(failure, as_recorded=True)
    waits = need.reason == "retry" and own.failure and not _is_due(own.failure, task, rules)
    return Rest(own.failure, as_recorded=True) if waits else None


def _spare_published(task: Task, rules: Rules, need: _Need | None) -> Action | None:
    """A solve that fails or is weak leaves a published file of the same picture in place."""
    own = task.record
    if not (own and own.is_published and task.is_decoded and _is_intact(task, own)):
        return None
    verdict, setback = judge.files(task, own, rules), next(_setbacks(task, rules), None)
    if not (verdict.solve and setback) or (verdict.weak and setback.status == "weak"):
        return None
    failure = setback._replace(attempt_hash=judge.solve_hash(task), attempts=1)
    return _place(task, own, verdict._replace(weak=False, failure=failure), rules)


def _reuse_files(task: Task, rules: Rules, need: _Need | None) -> Action | None:
    """Any files of this picture and these settings will do, whichever photo they were made for."""
    for origin, verdict in _reusable(task, rules):
        unread = _next_read(task) if judge.needs_metadata(task, origin, rules) else None
        return unread or _place(task, origin, verdict, rules)
    return None


def _solve(task: Task, rules: Rules, need: _Need | None) -> Action | None:
    if isinstance(task.solved, Failure):
        return Rest(task.solved)
    assert not task.solved, "a solve's own files are always fit to place"
    return _next_read(task) or Step.SOLVE


#: The first rule that gives an action decides.
_RULES = (
    _leave_unlisted,
    _skip_taken_down,
    _rest_once_placed,
    _look_at_failed,
    _repeat_outcome,
    _spare_published,
    _reuse_files,
    _solve,
)


def _need(task: Task, rules: Rules) -> _Need | None:
    if not (own := task.record):
        return _Need("new")
    needs = _needs_of_files(task, own, rules) if own.files else _needs_of_failure(task, own, rules)
    need = next((need for need, applies in needs if applies), None)
    tried = own.failure and own.failure.attempt_hash == task.attempt_hash
    return need._replace(reason="retry") if need and tried else need


def _needs_of_files(task: Task, own: Record, rules: Rules) -> Iterator[tuple[_Need, object]]:
    verdict = judge.files(task, own, rules)
    yield _Need("moved", False, None), task.unproven
    yield _Need("changed"), not own.has_picture_of(task.source)
    yield _Need(verdict.solve or ""), verdict.solve
    yield _Need("missing", effect=None), not (verdict.weak or judge.seems_whole(task, own))
    yield _Need("metadata", False, "rewritten"), judge.needs_metadata(task, own, rules)
    yield _Need("floor", False, "removed"), verdict.weak == own.is_published
    yield _Need("renamed", False, "renamed"), own.name != task.name
    yield _Need("missing", False, None), judge.needs_copying(task, own)


def _needs_of_failure(task: Task, own: Record, rules: Rules) -> Iterator[tuple[_Need, object]]:
    assert own.failure
    kind, change = own.failure.error_kind, changes.between(own.settings, task.settings)
    yield _Need("changed"), not (own.has_metadata_of(task.source) and own.has_mask_of(task.source))
    yield _Need("settings"), change.pixels or change.limits
    yield _Need("retry"), kind in TRANSIENT or kind == TAKEN_DOWN
    yield _Need("retry"), kind in OVER_A_LIMIT and task.settings.limits != own.settings.limits
    yield _Need("retry"), rules.retry_failed and own.failure.status == "failed"


def _is_due(failure: Failure, task: Task, rules: Rules) -> bool:
    if rules.retry_failed or failure.attempt_hash != task.attempt_hash:
        return True
    if failure.error_kind in TRANSIENT:
        return (failure.retry_after or "") <= rules.now
    return not task.source.source_version  # Then nothing shows whether the source has changed.


def _next_read(task: Task) -> Step | None:
    if task.unreadable or task.is_decoded:
        return None
    return Step.DECODE if task.source.source_sha256 else Step.FETCH


def _is_intact(task: Task, record: Record) -> bool:
    return record.has_picture_of(task.source) and not task.has_lost(record)


def _reusable(task: Task, rules: Rules) -> Iterator[tuple[Record, judge.Verdict]]:
    """The records whose files need no solve. Another photo's count once the picture is known."""
    solved = [task.solved] if isinstance(task.solved, Record) else []
    for record in (*solved, *task.records, *(task.lookalikes if task.is_decoded else ())):
        if record.files and _is_intact(task, record):
            unfailed = record if record is task.record else record._replace(failure=None)
            if not (verdict := judge.files(task, unfailed, rules)).solve:
                yield record, verdict


def _setbacks(task: Task, rules: Rules) -> Iterator[Failure]:
    """What says that the task's solve is of no use: its own result, or that of a copy."""
    if isinstance(task.solved, Failure):
        yield task.solved._replace(error=f"{task.solved.error}{_STAYS}")
    if (best := next(_reusable(task, rules), None)) and best[1].weak:
        figure = main_figure(best[0].as_row())
        yield Failure("weak", "weak", f"the new attempt is weak, at {figure}{_STAYS}")
    if not best:
        copies = (record for record in task.lookalikes if record.has_picture_of(task.source))
        yield from filter(None, (judge.failed_solve(task, copy, rules) for copy in copies))


def _place(task: Task, origin: Record, verdict: judge.Verdict, rules: Rules) -> Place:
    change = changes.between(origin.settings, task.settings)
    settings = origin.settings
    if verdict.weak == change.is_weak(origin.files[0]):
        settings = change.adopting_limits()
    if task.is_decoded:
        settings = changes.with_policy(settings, judge.policy_of(task, rules), filtered=False)
    status = "weak" if verdict.weak else "protected"
    record = renewed(task, rules, origin)._replace(
        settings=settings,
        files=tuple(file._replace(status=status) for file in origin.files),
        failure=verdict.failure,
    )
    return Place(origin, record)
