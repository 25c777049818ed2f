"""The part of the plan that needs all photos at once, and so comes after the work."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsSingleton, TaggedOutput

from dctshield_transforms import locations
from dctshield_transforms.archive.model.task import Amendment, Cause, LeftOut, Retired, Task
from dctshield_transforms.archive.plan import guard, versions
from dctshield_transforms.archive.plan.context import Context
from dctshield_transforms.archive.plan.decide import decide
from dctshield_transforms.storage.threads import thread_map


class Review(beam.PTransform):
    """Turns loose ends into all the amendments that the run is to make. It writes nothing.

    It holds back the removals of sources that are no longer photos, if the guard finds too many.
    It finds out which sources are gone, and asks `decide` about those photos again, telling it
    whether another source has replaced their picture. Photos that an earlier release published
    from a recycle bin or the like go too.

    It takes the loose ends and the context, and gives the `Amendment`s and one `Counter`: of
    `DEFERRED` photos, of files that workers have `REMOVED`, and of the published photos with
    the cause `NO_PHOTO`.
    """

    def expand(self, inputs: Any) -> Any:
        ends, context = inputs[0], AsSingleton(inputs[1])
        tallied = ends | "Tally" >> beam.FlatMap(_tally).with_outputs("left_out", main="counts")
        counts = tallied.counts | "Sum" >> beam.CombineGlobally(_sum)
        sort = beam.FlatMap(_sort_out, context, AsSingleton(counts), AsDict(tallied.left_out))
        ends = ends | "Sort" >> sort.with_outputs("absent", "retired", main="amendments")
        absent = (
            ends.absent | "ByFolder" >> beam.GroupByKey() | "Look" >> beam.FlatMap(_look, context)
        )
        more = (
            (absent, ends.retired)
            | "Pictures" >> beam.Flatten()
            | "ByPicture" >> beam.GroupByKey()
            | "DecideAgain" >> beam.FlatMap(_decide_again, context)
        )
        return (ends.amendments, more) | "Amendments" >> beam.Flatten(), counts


def _is_loss(end: Any) -> bool:
    return isinstance(end, Amendment) and end.cause == Cause.NO_PHOTO and end.unpublishes


def _tally(end: Any) -> Iterator[Any]:
    if isinstance(end, LeftOut):
        yield TaggedOutput("left_out", (tuple(end), True))
    elif isinstance(end, str) or _is_loss(end):
        yield collections.Counter([end if isinstance(end, str) else Cause.NO_PHOTO])


def _sum(counts: Iterable[Any]) -> Any:
    return sum(counts, collections.Counter())


def _sort_out(end: Any, context: Context, counts: Any, left_out: Any) -> Iterator[Any]:
    if isinstance(end, Task) and _is_left_out(end, left_out):
        yield from decide(end._replace(pruned=Cause.UNWANTED), context.rules).amendments
    elif isinstance(end, Task):
        yield TaggedOutput("absent", (locations.parent(end.source.source_uri), end))
    elif isinstance(end, Retired):
        yield TaggedOutput("retired", tuple(end))
    elif isinstance(end, Amendment):
        if _is_loss(end) and guard.are_too_many(
            counts[Cause.NO_PHOTO], context.run, context.census
        ):
            return
        yield end
        if end.after and end.cause not in (Cause.METADATA, Cause.ORPHAN):
            yield from (
                TaggedOutput("retired", mark) for mark in end.after.retired_pictures.items()
            )


def _is_left_out(task: Task, left_out: Any) -> bool:
    """Whether the input that once listed a photo now skips it, or a folder that holds it."""
    parts, listed_in = task.source.source_uri.split("/"), task.records[0].listing.manifest_uri
    places = ("/".join(parts[:n]) for n in range(2, len(parts) + 1))
    return bool(left_out) and any((listed_in, place) in left_out for place in places)


def _look(group: tuple[str, Iterable[Any]], context: Context) -> Iterator[tuple[str, Any]]:
    """The photos whose source may be gone, by picture. Only the archive's own store is asked."""
    (folder, tasks), roots, store = group, context.output.roots, context.run.source_store
    if locations.split(folder)[:2] == locations.split(roots[0])[:2]:
        uris = [task.source.source_uri for task in tasks]
        seen = {entry.uri for entry in versions.listed(store, folder, len(uris))}
        unseen = (task for task in tasks if task.source.source_uri not in seen)
        tasks = thread_map(lambda task: versions.looked_for(task, store, roots), unseen)
    return ((task.records[0].shown or "", task) for task in tasks if task.is_gone is not False)


def _decide_again(group: tuple[str, Iterable[Any]], context: Context) -> Iterator[Any]:
    retired_in = max((value for value in group[1] if isinstance(value, str)), default="")
    for task in (value for value in group[1] if isinstance(value, Task)):
        if retired_in and task.is_gone is None:
            task = versions.looked_for(task, context.run.source_store, context.output.roots)
        found = decide(task._replace(retired_in=retired_in), context.rules).amendments
        yield from (one for one in found if one.cause in (Cause.SUPERSEDED, Cause.ORPHAN))
