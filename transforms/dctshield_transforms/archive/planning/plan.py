"""The transform that joins input rows with the ledger and the listing of the output."""

from __future__ import annotations

import collections
import itertools
import pickle
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsSingleton, TaggedOutput

from dctshield_transforms import locations
from dctshield_transforms.archive import names, schema_1
from dctshield_transforms.archive.faults import RunError
from dctshield_transforms.archive.ledger import Ledger
from dctshield_transforms.archive.output import DESCRIPTION, IMAGES, WEAK
from dctshield_transforms.archive.planning import claims, guard, settling
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.planning.decisions import REASONS
from dctshield_transforms.archive.planning.tasks import Stored, Task, task_for
from dctshield_transforms.archive.planning.versions import with_versions
from dctshield_transforms.archive.records import Record, Source
from dctshield_transforms.archive.run import Run
from dctshield_transforms.runtime.fetching import UNREACHABLE
from dctshield_transforms.storage import StorageError
from dctshield_transforms.storage.entry import portable_version

#: If this many sources, drawn from the whole input, all fail, the fault is not with the rows.
SAMPLE_SOURCES = 20

_MAX_LOOKALIKES = 4

#: A name, and one thing that is known of it. That is pickled, so that no runner decodes it midway.
Keyed = tuple[str, tuple[str, bytes]]


class Plan(beam.PTransform):
    """Sorts `PhotoRow`s into work and rows that are already settled. It writes nothing.

    Gives a dict of `work` (`Task`s), `settled` (`ResultRow`s), `facts` (counts for the guard) and
    two single elements: `sample_sources`, a few sources that are known to be there, and `context`.
    That comes only once the guard has passed the run, so whatever writes must wait for it.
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
            (photos | "Name" >> beam.Map(task_for, known).with_output_types(Any),)
            | "SourceVersions" >> with_versions(run.source_store)
            | "MaskVersions" >> with_versions(run.source_store, mask=True)
            | "Versioned" >> beam.Flatten()
        )
        named, unnamed = tasks | "HasName" >> beam.Partition(lambda t, _: int(not t.name), 2)
        sample_sources = (
            named
            | "Rank" >> beam.Map(_as_sample)
            | "Draw" >> beam.combiners.Top.Smallest(SAMPLE_SOURCES)
            | "CheckSources" >> beam.Map(_reachable)
        )
        parts = context | "Parts" >> beam.FlatMap(_parts) | "SpreadParts" >> beam.Reshuffle()
        read = beam.FlatMap(_read_part, known).with_outputs("facts", main="found")
        stored = parts | "ReadOutput" >> read
        tags = ("by_source", "new", "work", "facts")
        by_name = (
            (named | "Key" >> beam.FlatMap(_keyed, known), stored.found)
            | "Together" >> beam.Flatten()
            | "JoinByName" >> beam.GroupByKey()
            | "DecideByName" >> beam.FlatMap(_by_name, known).with_outputs(*tags, main="settled")
        )
        by_source = (
            by_name.by_source
            | "JoinBySource" >> beam.GroupByKey()
            | "DecideBySource"
            >> beam.FlatMap(_by_source, known).with_outputs(*tags, main="settled")
        )
        unknown = (by_name.new, by_source.new) | "New" >> beam.Flatten()
        new = (unknown, parts, context) | "FindMoved" >> _find_moved()
        facts = (
            (
                *(outputs.facts for outputs in (stored, by_name, by_source)),
                named | "FactsOfSources" >> beam.FlatMap(guard.facts_of_source),
                new | "FactsOfNew" >> beam.FlatMap(lambda task: guard.facts_of_new(task)),
            )
            | "Facts" >> beam.Flatten()
            | "CountFacts" >> beam.combiners.Count.PerElement().with_input_types(guard.Fact)
        )
        work = (by_name.work, by_source.work, new) | "Work" >> beam.Flatten()
        idle = [unnamed]
        if run.options.limit is not None:
            work, deferred = work | "Limit" >> _limit(run.options.limit)
            idle.append(deferred)
        idle_rows = idle | "Idle" >> beam.Flatten() | "Rows" >> beam.FlatMap(_rows)
        return {
            "work": work,
            "settled": (by_name.settled, by_source.settled, idle_rows)
            | "Settled" >> beam.Flatten(),
            "facts": facts,
            "context": context | "Guard" >> beam.Map(_checked, AsDict(facts)),
            "sample_sources": sample_sources,
        }


def _checked(context: Any, facts: Any) -> Any:
    return guard.checked(context, facts)


def _rows(task: Any) -> list[Any]:
    return task.results(task.row())


def _as_sample(task: Any) -> tuple[bool, int, str]:
    lost = bool(task.failure) and task.failure.error_kind in (*UNREACHABLE, "mask_unreachable")
    return lost, zlib.crc32(task.name.encode()), task.failure.error if lost else task.location


def _reachable(drawn: list[tuple[bool, int, str]]) -> list[str]:
    sources = [source for lost, _, source in drawn if not lost]
    if not sources and len(drawn) == SAMPLE_SOURCES:
        raise RunError(f"none of the input's photos can be reached, such as {drawn[0][2]}")
    return sources


def _under(key: str, kind: str, value: Any = None) -> Keyed:
    return key, (kind, pickle.dumps(value))


def _keyed(task: Any, context: Context) -> Iterator[Keyed]:
    yield _under(task.name, "task", task)
    if task.is_named:
        yield _under(context.name_of(task.source.source_uri), "elsewhere")


def _parts(context: Any) -> Iterator[tuple[str, Any]]:
    """The output in pieces that can be read side by side."""
    output = context.output
    yield from (("shard", shard) for shard in Ledger(output).shards())
    for folder in (output.uri(IMAGES), output.uri(WEAK), *output.old_image_folders):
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
    finder = schema_1.SettingsFinder(context.output, context.run.settings)
    return map(finder.completed, Ledger(context.output).read(shard).values())


def _read_part(part: tuple[str, Any], context: Context) -> Iterator[Any]:
    kind, what = part
    output = context.output
    if kind == "shard":
        for record in _records(what, context):
            yield _under(record.name, "record", record)
            if (mirrored := context.name_of(record.source.source_uri)) != record.name:
                yield _under(mirrored, "elsewhere")
                yield _under(record.name, "not_mirrored")
            yield from (TaggedOutput("facts", f) for f in guard.facts_of_record(record, context))
        return
    for entry in output.store.files(what) if kind == "folder" else [what]:
        path = output.path_of(entry.uri) or ""
        inside = path.partition("/")[2]
        name = names.key_of(inside)
        ours = any(inside == names.path_of(name, kind) for kind in names.FORMATS)
        if ours and not re.search("[\ud800-\udfff]", name):  # Beam's keys must be UTF-8.
            place = "file" if entry.uri == output.uri(path) else "old_copy"
            yield _under(name, place, (path, entry))


def _sorted_out(values: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    found = collections.defaultdict(list)
    for kind, value in values:
        found[kind].append(pickle.loads(value))
    return found


def _by_name(group: tuple[str, Iterable[tuple[str, Any]]], context: Context) -> Iterator[Any]:
    """Settle the sources that are known under no other name, and pass the rest on by source."""
    found = _sorted_out(group[1])
    record = next(iter(found["record"]), None)
    stored = Stored(record, dict(found["file"]), list(dict.fromkeys(found["old_copy"])))
    tasks = list(claims.claim(found["task"], stored))
    if record and (found["elsewhere"] or found["not_mirrored"]):
        yield TaggedOutput("by_source", _under(record.source.source_uri, "stored", stored))
    if found["elsewhere"] or any(task.is_named or not task.name for task in tasks):
        for task in tasks:
            yield TaggedOutput("by_source", _under(task.source.source_uri, "task", task))
    elif tasks:
        yield from _settle(tasks, [], context)


def _by_source(group: tuple[str, Iterable[tuple[str, Any]]], context: Context) -> Iterator[Any]:
    found = _sorted_out(group[1])
    if found["task"]:
        yield from _settle(found["task"], found["stored"], context)


def _settle(tasks: list[Task], elsewhere: list[Stored], context: Context) -> Iterator[Any]:
    for task in claims.gather(tasks, elsewhere, context):
        outcome, at_stake = settling.settle(task, context)
        if at_stake:
            yield TaggedOutput("facts", at_stake)
        if isinstance(outcome, Task):
            yield TaggedOutput("new" if outcome.reason == "new" else "work", outcome)
        else:
            yield from task.results(outcome)


@beam.ptransform_fn
def _find_moved(inputs: Any) -> Any:
    """Offers each new source the known photos of its file name and size, for a worker to check."""
    new, parts, context = inputs
    count = AsSingleton(new | "Count" >> beam.combiners.Count.Globally())
    return (
        (
            new | "KeyNew" >> beam.Map(_likeness_of_task),
            parts | "KeyKnown" >> beam.FlatMap(_likenesses, AsSingleton(context), count),
        )
        | "Together" >> beam.Flatten()
        | "Join" >> beam.GroupByKey()
        | "Offer" >> beam.FlatMapTuple(_offer_lookalikes)
    )


def _likeness(source: Source) -> str:
    return f"{source.source_bytes}/{locations.name_of(source.source_uri)}"


def _likeness_of_task(task: Any) -> tuple[str, Any]:
    return _likeness(task.source), task


def _likenesses(part: tuple[str, Any], context: Context, new: int) -> Iterator[tuple[str, Any]]:
    """Reads a shard again, which costs less than holding every record until `new` is known."""
    if new and part[0] == "shard":
        yield from ((_likeness(r.source), r) for r in _records(part[1], context) if r.file)


def _offer_lookalikes(key: str, values: Iterable[Any]) -> Iterator[Any]:
    records = (value for value in values if isinstance(value, Record))
    by_version = {portable_version(record.source.source_version): record for record in records}
    some = list(itertools.islice(by_version.values(), _MAX_LOOKALIKES))
    for task in values:
        if isinstance(task, Task):
            if exact := by_version.get(portable_version(task.source.source_version)):
                yield task._replace(reason="moved", needs_solve=False, lookalikes=[exact])
            else:
                yield task._replace(lookalikes=some)


@beam.ptransform_fn
def _limit(work: Any, limit: int) -> Any:
    """Splits the work into the most urgent `limit` tasks and the rest."""
    cut = AsSingleton(
        work
        | "Urgency" >> beam.Map(_urgency)
        | "MostUrgent" >> beam.combiners.Top.Smallest(limit + 1)
        | "Cut" >> beam.Map(lambda ranks: ranks[limit] if len(ranks) > limit else None)
    )
    split = beam.Partition(lambda task, _, cut: int(bool(cut) and _urgency(task) >= cut), 2, cut)
    return tuple(work | "Split" >> split)


def _urgency(task: Any) -> tuple[int, int, str]:
    return REASONS.index(task.reason), task.listing.manifest_row or 0, task.name
