"""The part of `decide` that chooses each file of a photo among those that exist or were solved."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dctshield_transforms.archive.model import changes
from dctshield_transforms.archive.model.records import Failure, Record
from dctshield_transforms.archive.model.rows import MAIN, main_figure
from dctshield_transforms.archive.model.rules import Rules
from dctshield_transforms.archive.model.task import Place, Task
from dctshield_transforms.archive.plan import judge
from dctshield_transforms.archive.plan.lineage import renewed

_STAYS = "; the published file stays"


class Choice(NamedTuple):
    """The record of a file that will do, and what the run makes of that file."""

    origin: Record
    verdict: judge.Verdict


def file_for(task: Task, rendition: str, rules: Rules) -> Choice | Failure | None:
    """The file that a rendition gets, or why it can have none, or None if it needs a solve.

    A solve that fails or is weak leaves a published file of the same picture in place.
    """
    own = task.record.part(rendition) if task.record else Record("")
    solved, best = task.solved.get(rendition), next(_reusable(task, rendition, rules), None)
    if own.is_published and task.is_decoded and _is_intact(task, own):
        verdict = judge.file(task, own, rules)
        setback = verdict.solve and next(_setbacks(task, rendition, best, rules), None)
        if setback and not (verdict.weak and setback.status == "weak"):
            failure = setback._replace(attempt_hash=judge.solve_hash(task), attempts=1)
            return Choice(own, verdict._replace(weak=False, failure=failure))
    if best:
        return best
    assert not isinstance(solved, Record), "a solve's own file is always fit to place"
    may_be_known = rendition != MAIN and not own.files and own.has_picture_of(task.source)
    return solved or (judge.failed_solve(task, own, rules) if may_be_known else None)


def kept_renditions(task: Task, rules: Rules) -> Iterator[tuple[str, Choice]]:
    """Those that the run does not ask for, and that `--keep-published` keeps."""
    for file in task.record.files if task.record else ():
        own = task.records[0].part(file.rendition)
        if judge.is_dropped(task, file.rendition) and _is_intact(task, own):
            verdict = judge.file(task, own, rules)
            yield from [(file.rendition, Choice(own, verdict))] * verdict.kept


def placing(task: Task, chosen: Mapping[str, Choice | Failure], rules: Rules) -> Place:
    origins = {r: choice.origin for r, choice in chosen.items() if isinstance(choice, Choice)}
    return Place(origins, {r: _part(task, choice, rules) for r, choice in chosen.items()})


def _part(task: Task, choice: Choice | Failure, rules: Rules) -> Record:
    if isinstance(choice, Failure):
        failure = choice._replace(attempt_hash=judge.solve_hash(task))
        return renewed(task, rules)._replace(failure=failure)
    origin, verdict = choice
    change, settings = changes.between(origin.settings, task.settings), origin.settings
    is_judged = not judge.is_dropped(task, origin.files[0].rendition)
    if is_judged and verdict.weak == change.is_weak(origin.files[0]):
        settings = change.adopting_limits()
    if task.is_decoded:
        settings = changes.with_policy(settings, judge.policy_of(task, rules), filtered=False)
    file = origin.files[0]._replace(status="weak" if verdict.weak else "protected")
    record = renewed(task, rules, origin)
    return record._replace(settings=settings, files=(file,), failure=verdict.failure)


def _is_intact(task: Task, part: Record) -> bool:
    return bool(part.files) and part.has_picture_of(task.source) and not task.has_lost(part)


def _reusable(task: Task, rendition: str, rules: Rules) -> Iterator[Choice]:
    """Any file of this picture and these settings will do, whichever photo it was made for."""
    solved = task.solved.get(rendition)
    own = [record.part(rendition) for record in task.records[:1]]
    others = (*task.records[1:], *(task.lookalikes if task.is_decoded else ()))
    unfailed = (record.part(rendition)._replace(failure=None) for record in others)
    for part in (solved, *own, *unfailed):
        if isinstance(part, Record) and _is_intact(task, part):
            verdict = judge.file(task, part, rules)
            yield from [Choice(part, verdict)] * (not verdict.solve)


def _setbacks(task: Task, rendition: str, best: Choice | None, rules: Rules) -> Iterator[Failure]:
    """What says that a solve is of no use: its own result, or that of a copy of the photo."""
    if isinstance(solved := task.solved.get(rendition), Failure):
        yield solved._replace(error=f"{solved.error}{_STAYS}")
    if best and best.verdict.weak:
        figure = main_figure(best.origin.files[0])
        yield Failure("weak", "weak", f"the new attempt is weak, at {figure}{_STAYS}")
    for copy in () if best else task.lookalikes:
        if copy.has_picture_of(task.source):
            yield from filter(None, [judge.failed_solve(task, copy.part(rendition), rules)])
