"""The one function that decides what becomes of a photo. It reads and writes nothing.

Planning asks it with what listings show. A worker carries out the answer and asks again with what
it has learnt, until the answer is `Rest`. `prune` and `verify` ask it too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dctshield_transforms.archive.model import changes
from dctshield_transforms.archive.model.failures import OVER_A_LIMIT, TAKEN_DOWN, TRANSIENT
from dctshield_transforms.archive.model.records import BARRED, Failure, Record
from dctshield_transforms.archive.model.rows import MAIN
from dctshield_transforms.archive.model.rules import Rules
from dctshield_transforms.archive.model.task import Action, Decision, Need, Rest, Solve, Step, Task
from dctshield_transforms.archive.plan import choose, judge, outcome
from dctshield_transforms.archive.plan.amendments import amendments


def decide(task: Task, rules: Rules) -> Decision:
    """The next action for a photo, and its rows and amendments if the run does no more for it."""
    needs = _needs(task, rules) if task.listing and not task.failure else {}
    need = max(needs.values(), key=lambda need: need.may_solve, default=None)
    action = next(filter(None, (rule(task, rules, need) for rule in _RULES)))
    amended = list(amendments(task, action, outcome.failure_of(task, action, rules), rules))
    rows = outcome.rows(task, action, need.reason if need else "changed", amended, rules)
    return Decision(action, rows, amended, list(judge.guarded_changes(task, rules)), needs)


def _leave_unlisted(task: Task, rules: Rules, need: Need | None) -> Action | None:
    """Nothing is made for a photo that the input does not list. Its amendments still apply."""
    return None if task.listing else Rest()


def _skip_taken_down(task: Task, rules: Rules, need: Need | None) -> Action | None:
    """A source that has been fetched is decoded even so, in case its takedown lacks the picture."""
    if not judge.is_barred(task, rules.barred):
        return None
    return Step.DECODE if _next_read(task) == Step.DECODE else Rest(BARRED)


def _rest_once_placed(task: Task, rules: Rules, need: Need | None) -> Action | None:
    return Rest(task.records[0].failure, as_recorded=True) if task.placed else None


def _look_at_failed(task: Task, rules: Rules, need: Need | None) -> Action | None:
    """A row that fails still has its changed source read, since that may be a redaction."""
    if not (failure := task.failure or task.error):
        return None
    own = task.record
    in_doubt = own and own.files and not own.has_bytes_of(task.source)
    read = _next_read(task) if in_doubt and not outcome.was_looked_at(task) else None
    return read or Rest(failure)


def _repeat_outcome(task: Task, rules: Rules, need: Need | None) -> Action | None:
    """Nothing is done twice: neither what has worked, nor what has failed and is not due again."""
    if not (own := task.record):
        return None
    if need is None:
        failure = judge.file(task, own.part(MAIN), rules).failure if own.files else own.failure
        return Rest(failure, as_recorded=True)
    waits = need.reason == "retry" and own.failure and not _is_due(own.failure, task, rules)
    return Rest(own.failure, as_recorded=True) if waits else None


def _make_and_place(task: Task, rules: Rules, need: Need | None) -> Action | None:
    """Solve each file for which no existing one will do, and then place them all together."""
    chosen = {}
    for rendition in (MAIN, *task.renditions):
        if not (choice := choose.file_for(task, rendition, rules)):
            return _next_read(task) or Solve(rendition)
        if isinstance(choice, Failure) and rendition == MAIN:
            return Rest(choice)
        chosen[rendition] = choice
    chosen |= choose.kept_renditions(task, rules)
    origins = (choice.origin for choice in chosen.values() if isinstance(choice, choose.Choice))
    needs_source = any(judge.needs_metadata(task, origin, rules) for origin in origins)
    return (_next_read(task) if needs_source else None) or choose.placing(task, chosen, rules)


#: The first rule that gives an action decides.
_RULES = (
    _leave_unlisted,
    _skip_taken_down,
    _rest_once_placed,
    _look_at_failed,
    _repeat_outcome,
    _make_and_place,
)


def _needs(task: Task, rules: Rules) -> dict[str, Need]:
    """By rendition, why the photo's own record does not satisfy its task."""
    own, wanted = task.record, (MAIN, *task.renditions)
    if own and own.files:
        renditions = dict.fromkeys((*wanted, *(file.rendition for file in own.renditions)))
        needs = {r: _first(_needs_of_file(task, r, own.part(r), rules)) for r in renditions}
    else:
        need = _first(_needs_of_failure(task, own, rules)) if own else Need("new")
        needs = dict.fromkeys(wanted, need)
    tried = own and own.failure and own.failure.attempt_hash == task.attempt_hash
    return {r: n._replace(reason="retry") if tried else n for r, n in needs.items() if n}


def _first(needs: Iterable[tuple[Need, object]]) -> Need | None:
    return next((need for need, applies in needs if applies), None)


def _needs_of_file(
    task: Task, rendition: str, own: Record, rules: Rules
) -> Iterator[tuple[Need, object]]:
    verdict = judge.file(task, own, rules) if own.files else None
    if judge.is_dropped(task, rendition):
        yield Need("renditions", False, "removed"), not (verdict and verdict.kept)
    yield Need("moved", False, None), task.unproven
    yield Need("changed"), not own.has_picture_of(task.source)
    if not verdict:
        yield Need("renditions"), not judge.failed_solve(task, own, rules)
        return
    yield Need(verdict.solve or ""), verdict.solve
    yield Need("missing", effect=None), not (verdict.weak or judge.seems_whole(task, own))
    yield Need("metadata", False, "rewritten"), judge.needs_metadata(task, own, rules)
    yield Need("floor", False, "removed"), verdict.weak == own.is_published
    yield Need("renamed", False, "renamed"), own.name != task.name
    yield Need("missing", False, None), judge.needs_copying(task, own)


def _needs_of_failure(task: Task, own: Record, rules: Rules) -> Iterator[tuple[Need, object]]:
    assert own.failure
    kind, change = own.failure.error_kind, changes.between(own.settings, task.settings)
    yield Need("changed"), not (own.has_metadata_of(task.source) and own.has_mask_of(task.source))
    yield Need("settings"), change.pixels or change.limits
    yield Need("retry"), kind in TRANSIENT or kind == TAKEN_DOWN
    yield Need("retry"), kind in OVER_A_LIMIT and task.settings.limits != own.settings.limits
    yield Need("retry"), rules.retry_failed and own.failure.status == "failed"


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
