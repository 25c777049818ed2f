"""The transform that joins input rows with the ledger and the listing of the output.

Rows and records meet by source, which gives one task for each photo. Tasks and files then meet by
name, which settles who gets a name that several want. Then `decide` is asked about each task.
"""

from __future__ import annotations

import dataclasses
import functools
import pickle
import re
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput

from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.records import Record
from dctshield_transforms.archive.model.run import Run
from dctshield_transforms.archive.model.task import Amendment, Cause, Found, Rest, Task, loose_ends
from dctshield_transforms.archive.plan import guard, identity, joins, versions
from dctshield_transforms.archive.plan.context import Context
from dctshield_transforms.archive.plan.decide import decide
from dctshield_transforms.archive.state.earlier_formats import SettingsFinder
from dctshield_transforms.archive.state.ledger import Ledger
from dctshield_transforms.archive.state.output import DESCRIPTION
from dctshield_transforms.archive.state.run_files import finished_runs
from dctshield_transforms.runtime.faults import RunError
from dctshield_transforms.storage import StorageError

#: A key and a value. The value is pickled, so that no runner decodes it on the way.
Keyed = tuple[str, bytes]


class Plan(beam.PTransform):
    """Sorts `PhotoRow`s into work and rows that are already settled. It writes nothing.

    It gives a dict of PCollections:

    - `work`: the `Task`s that need a worker.
    - `settled`: the `ResultRow`s of all others.
    - `ends`: their loose ends, for `Review`.
    - `context`: one `Context`. It comes only once the guard has passed the run, so whatever writes
      must wait for it.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def expand(self, photos: beam.PCollection) -> Any:
        run = self._run
        opened = (
            photos.pipeline
            | "Start" >> beam.Impulse()
            | "OpenOutput" >> beam.Map(lambda _: Context.open(run))
        )
        context = AsSingleton(opened)
        rows = (
            (photos | "Tasks" >> beam.Map(_task_for, context),)
            | "SourceVersions" >> joins.with_versions(run.source_store, "source")
            | "MaskVersions" >> joins.with_versions(run.source_store, "mask", "sidecar")
        )
        keyed = [some | f"Key{n}" >> beam.Map(_by_place, context) for n, some in enumerate(rows)]
        parts = opened | "Parts" >> beam.FlatMap(_parts) | "SpreadParts" >> beam.Reshuffle()
        read = beam.FlatMap(_read_part, context).with_outputs("files", "ends", main="records")
        stored = parts | "ReadOutput" >> read
        tasks = (
            (*keyed, stored.records)
            | "RowsAndRecords" >> beam.Flatten()
            | "JoinBySource" >> beam.GroupByKey()
            | "Identify" >> beam.FlatMap(_identify, context)
        )
        tags = ("unknown", "work", "ends", "census")
        decided = (
            (tasks, stored.files)
            | "TasksAndFiles" >> beam.Flatten()
            | "JoinByName" >> beam.GroupByKey()
            | "Decide" >> beam.FlatMap(_decide_name, context).with_outputs(*tags, main="settled")
        )
        count = AsSingleton(decided.unknown | "CountUnknown" >> beam.combiners.Count.Globally())
        known = parts | "ReadAgain" >> beam.FlatMap(_records_with_files, context, count)
        offered = (decided.unknown, known) | "FindMoved" >> joins.with_lookalikes()
        census = (
            (decided.census, offered | "Count" >> beam.Map(_census_entry, context))
            | "Entries" >> beam.Flatten()
            | "Census" >> beam.CombineGlobally(joins.Sum(guard.Census))
        )
        work, settled = (decided.work, offered) | "Work" >> beam.Flatten(), decided.settled
        ends = [decided.ends, stored.ends]
        if run.options.limit is not None:
            work, rest = work | "Limit" >> joins.limit(run.options.limit)
            defer = beam.FlatMap(_settled, context).with_outputs("ends", main="rows")
            deferred = rest | "Defer" >> defer
            settled = (settled, deferred.rows) | "Settled" >> beam.Flatten()
            ends.append(deferred.ends)
        return {
            "work": work,
            "settled": settled,
            "ends": ends | "Ends" >> beam.Flatten(),
            "context": census | "Guard" >> beam.Map(_checked, context),
        }


def _task_for(photo: Any, context: Context) -> Any:
    return context.task_for(photo)


def _by_place(photo: Any, context: Context) -> Keyed:
    uri = photo.source.source_uri or f"row {photo.listing.manifest_row}"
    return identity.place_of(uri, context.output.roots), pickle.dumps(photo)


def _parts(context: Any) -> Iterator[tuple[str, Any]]:
    """The output in pieces that can be read side by side."""
    output = context.output
    yield from (("shard", shard) for shard in Ledger(output, context.adopted).shards())
    for folder in (*output.uris(names.IMAGES), output.uri(names.WEAK)):
        try:
            for entry in output.store.children(folder):
                yield ("folder", entry.uri) if entry.is_folder else ("file", entry)
        except StorageError as error:
            if folder not in output.earlier_images or error.kind != "forbidden":
                raise
            raise RunError(
                f"cannot keep the old image folder up to date: {error}; if it is no longer "
                f"yours, take it out of earlier_images in {output.uri(DESCRIPTION)}"
            ) from None


def _records(shard: str, context: Context) -> Iterator[Record]:
    finder = SettingsFinder(context.run.settings, lambda: finished_runs(context.output))
    return map(finder.completed, Ledger(context.output, context.adopted).read(shard).values())


def _read_part(part: tuple[str, Any], context: Context) -> Iterator[Any]:
    (kind, what), output = part, context.output
    if kind == "shard":
        moved = None
        for record in _records(what, context):
            located = output.located(record)
            moved = moved if located is record else record
            yield _by_place(located, context)
        if moved:  # Any amendment has the shard's table written again, with today's locations.
            yield TaggedOutput("ends", Amendment(Cause.NOTE, moved, moved))
        return
    for entry in output.store.files(what) if kind == "folder" else [what]:
        path = output.path_of(entry.uri) or ""
        name, may_be_ours = output.name_at(path)
        if may_be_ours and not re.search("[\ud800-\udfff]", name):  # Beam's keys must be UTF-8.
            found = Found(path, entry, entry.uri != output.uri(path))
            yield TaggedOutput("files", (name, pickle.dumps(found)))


def _records_with_files(part: tuple[str, Any], context: Context, unknown: int) -> Iterator[Any]:
    """Reads a shard again, which costs less than holding every record until `unknown` is known."""
    if unknown and part[0] == "shard":
        yield from (record for record in _records(part[1], context) if record.files)


def _identify(group: tuple[str, Iterable[bytes]], context: Context) -> Iterator[Keyed]:
    values, store = [pickle.loads(value) for value in group[1]], context.run.source_store
    rows = [value for value in values if isinstance(value, Task)]
    records = [value for value in values if isinstance(value, Record)]
    is_gone = functools.partial(versions.is_gone, store)
    for task in identity.photos_of(rows, records, context.output.roots, is_gone):
        if task.failure and task.records and versions.lacks_version(task, "source"):
            # Only a source that the output already knows is looked up for a faulty row.
            task = task if task.unreadable else versions.asked(task, "source", store)
        yield task.name or group[0], pickle.dumps(task)


def _decide_name(group: tuple[str, Iterable[bytes]], context: Context) -> Iterator[Any]:
    values = [pickle.loads(value) for value in group[1]]
    tasks = [value for value in values if isinstance(value, Task)]
    found = [*{value: None for value in values if isinstance(value, Found)}]
    is_gone = functools.partial(versions.is_gone, context.run.source_store)
    for task in identity.claims(tasks, found, context.rules.barred, context.output.roots, is_gone):
        decision = decide(task, context.rules)
        task = task._replace(guarded_changes=decision.guarded_changes)
        if isinstance(decision.action, Rest):
            yield from _settled(task, context, decision)
        else:
            task = task._replace(reason=decision.rows[0].reason)
            if task.reason in ("new", "changed"):  # Its picture may be known under another name.
                yield TaggedOutput("unknown", task)
                continue
            yield TaggedOutput("work", task)
        yield TaggedOutput("census", _census_entry(task, context))


def _settled(task: Any, context: Context, decision: Any = None) -> Iterator[Any]:
    """The rows and loose ends of a photo that gets no work in this run."""
    decision = decision or decide(task, context.rules)
    yield from decision.rows
    yield from (TaggedOutput("ends", end) for end in loose_ends(task, decision))


def _census_entry(task: Any, context: Context) -> Any:
    return guard.census_entry(task, context.output.roots)


def _checked(census: Any, context: Context) -> Any:
    output = guard.checked(context.run, context.output, context.rules, census)
    return dataclasses.replace(context, output=output, census=census)
