"""The transform that joins input rows with the ledger and the listing of the output."""

from __future__ import annotations

import heapq
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput

from dctshield_transforms import locations
from dctshield_transforms.archive import names
from dctshield_transforms.archive.faults import RunError
from dctshield_transforms.archive.ledger import Ledger
from dctshield_transforms.archive.output import IMAGES, WEAK
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.planning.decisions import REASONS, Task, decide, task_for
from dctshield_transforms.archive.planning.versions import WithVersions
from dctshield_transforms.archive.rows import ResultRow
from dctshield_transforms.archive.run import Run
from dctshield_transforms.runtime.fetching import UNREACHABLE

#: If this many sources, drawn from the whole input, all fail, the fault is not with the rows.
SAMPLE_SOURCES = 20

_MAX_TWINS = 4

Keyed = tuple[str, tuple[str, Any]]


class Plan(beam.PTransform):
    """Sorts `PhotoRow`s into work and rows that are already settled. It writes nothing.

    Gives a dict of `work` (`Task`s), `settled` (`ResultRow`s) and two single elements: `context`
    and `sample_sources`, a few sources that are known to be there.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def expand(self, photos: beam.PCollection) -> Any:
        run = self._run
        context = (
            photos.pipeline
            | "Start" >> beam.Impulse()
            | "OpenOutput" >> beam.Map(lambda _: Context.open(run))
        )
        known = AsSingleton(context)
        tasks = (
            photos
            | "Name" >> beam.Map(task_for, known).with_output_types(Any)
            | "SourceVersions" >> WithVersions(run.source_store)
            | "MaskVersions" >> WithVersions(run.source_store, mask=True)
        )
        named, unnamed = tasks | "HasName" >> beam.Partition(lambda t, _: int(not t.row.name), 2)
        sample_sources = (
            named
            | "Rank" >> beam.Map(_as_sample)
            | "Draw" >> beam.combiners.Top.Smallest(SAMPLE_SOURCES)
            | "CheckSources" >> beam.Map(_reachable)
        )
        stored = (
            context
            | "Parts" >> beam.FlatMap(_parts)
            | "SpreadParts" >> beam.Reshuffle()
            | "ReadOutput" >> beam.FlatMap(_read_part, known)
        )
        decided = (
            (named | "Key" >> beam.Map(_keyed), stored)
            | "Together" >> beam.Flatten()
            | "Join" >> beam.GroupByKey()
            | "Decide" >> beam.FlatMap(_decide, known).with_outputs("new", "work", main="settled")
        )
        new = (decided.new, stored) | "FindMoved" >> _FindMoved()
        work = (decided.work, new) | "Work" >> beam.Flatten()
        settled = [decided.settled, unnamed]
        if run.options.limit is not None:
            work, deferred = work | "Limit" >> _Limit(run.options.limit)
            settled.append(deferred)
        rows = (
            settled
            | "Settled" >> beam.Flatten()
            | "Rows" >> beam.FlatMap(Task.results).with_input_types(Any).with_output_types(Any)
        )
        return {"work": work, "settled": rows, "context": context, "sample_sources": sample_sources}


def _keyed(task: Any) -> Keyed:
    return task.row.name, ("task", task)


def _as_sample(task: Any) -> tuple[bool, int, str]:
    lost = task.row.error_kind in UNREACHABLE or task.row.error_kind == "mask_unreachable"
    return lost, zlib.crc32(task.row.name.encode()), task.row.error if lost else task.source


def _reachable(drawn: list[tuple[bool, int, str]]) -> list[str]:
    sources = [source for lost, _, source in drawn if not lost]
    if not sources and len(drawn) == SAMPLE_SOURCES:
        raise RunError(f"none of the input's photos can be reached, such as {drawn[0][2]}")
    return sources


def _parts(context: Any) -> Iterator[tuple[str, Any]]:
    """The output in pieces that can be read side by side."""
    yield "takedowns", None
    yield from (("shard", shard) for shard in Ledger(context.output).shards())
    for top in (IMAGES, WEAK):
        for entry in context.output.store.children(context.output.uri(top)):
            yield ("folder", entry.uri) if entry.is_folder else ("file", entry)


def _read_part(part: tuple[str, Any], context: Context) -> Iterator[Keyed]:
    kind, what = part
    output = context.output
    if kind == "shard":
        for name, row in Ledger(output).read(what).items():
            yield name, ("earlier", row)
    elif kind == "takedowns":
        for row in Ledger(output).takedowns():
            for name in {row.name or "", context.name_of(row.source_uri or "")}:
                yield name, ("takedown", row._replace(name=name))
    else:
        for entry in output.store.files(what) if kind == "folder" else [what]:
            path = output.path_of(entry.uri) or ""
            inside = path.partition("/")[2]
            name = names.key_of(inside)
            ours = inside in (names.path_of(name, "jpeg"), names.path_of(name, "png"))
            if ours and not re.search("[\ud800-\udfff]", name):  # Beam's keys must be UTF-8.
                yield name, ("file", (path, entry.version))


def _decide(group: tuple[str, Iterable[tuple[str, Any]]], context: Context) -> Iterator[Any]:
    found: dict[str, list[Any]] = {"task": [], "earlier": [], "takedown": [], "file": []}
    for kind, value in group[1]:
        found[kind].append(value)
    tasks, takedowns = found["task"], found["takedown"]
    if takedowns:
        yield from (task.with_row(task.row.skipped_like(takedowns[0])) for task in tasks)
    elif tasks:
        for task in decide(tasks, next(iter(found["earlier"]), None), dict(found["file"]), context):
            tag = "new" if task.row.reason == "new" else "work"
            yield TaggedOutput(tag, task) if task.is_open else task


class _FindMoved(beam.PTransform):
    """Offers each new source the known photos of its file name and size, for a worker to check."""

    def expand(self, inputs: Any) -> beam.PCollection:
        new, stored = inputs
        count = AsSingleton(new | "Count" >> beam.combiners.Count.Globally())
        return (
            (
                new | "KeyNew" >> beam.Map(_likeness_of_task),
                stored | "KeyKnown" >> beam.FlatMap(_likeness_of_stored, count),
            )
            | "Together" >> beam.Flatten()
            | "Join" >> beam.GroupByKey()
            | "Offer" >> beam.FlatMapTuple(_offer_twins)
        )


def _likeness(row: ResultRow) -> str:
    return f"{row.source_bytes}/{locations.name_of(row.source_uri or '')}"


def _likeness_of_task(task: Any) -> tuple[str, Any]:
    return _likeness(task.row), task


def _likeness_of_stored(stored: Keyed, new: int) -> Iterator[tuple[str, Any]]:
    kind, row = stored[1]
    if new and (kind == "takedown" or (kind == "earlier" and row.output_path)):
        yield _likeness(row), row


def _offer_twins(key: str, values: Iterable[Any]) -> Iterator[Any]:
    by_version = {row.source_version: row for row in values if isinstance(row, ResultRow)}
    # Takedowns come first: they have no output.
    some = heapq.nsmallest(_MAX_TWINS, by_version.values(), key=lambda row: bool(row.output_path))
    for task in values:
        if isinstance(task, Task):
            exact = by_version.get(task.row.source_version)
            twins = [*some, exact] if exact and exact not in some else some
            reason = "moved" if exact else "new"
            yield task._replace(row=task.row._replace(reason=reason), twins=twins)


class _Limit(beam.PTransform):
    """Splits the work into the most urgent `limit` tasks and the rest."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def expand(self, work: beam.PCollection) -> Any:
        limit = self._limit
        first_deferred = (
            work
            | "Urgency" >> beam.Map(_urgency)
            | "MostUrgent" >> beam.combiners.Top.Smallest(limit + 1)
            | "Cut" >> beam.Map(lambda ranks: ranks[limit] if len(ranks) > limit else None)
        )
        admitted, deferred = work | "Split" >> beam.Partition(
            lambda task, _, cut: int(cut is not None and _urgency(task) >= cut),
            2,
            AsSingleton(first_deferred),
        )
        return admitted, deferred


def _urgency(task: Any) -> tuple[int, int, str]:
    return REASONS.index(task.row.reason), task.row.manifest_row or 0, task.row.name
