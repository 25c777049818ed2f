"""The smaller Beam steps of planning: versions from listings, lookalikes, sums and the limit."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput

from dctshield_transforms import locations
from dctshield_transforms.archive.model.records import Record
from dctshield_transforms.archive.model.rows import REASONS
from dctshield_transforms.archive.model.task import Task
from dctshield_transforms.archive.plan import versions
from dctshield_transforms.storage import Entry, Store
from dctshield_transforms.storage.entry import portable_version
from dctshield_transforms.storage.threads import thread_map

_MAX_LOOKALIKES = 4


@beam.ptransform_fn
def with_versions(inputs: Any, store: Store, *roles: str) -> Any:
    """Fills in the versions of each task's files in these roles, or fails the task.

    It takes and gives several PCollections, since a local runner encodes whatever is flattened.
    """
    finder = _Finder(store, roles)
    routed = [
        tasks | f"Route{n}" >> beam.FlatMap(finder.route).with_outputs("remote", main="ready")
        for n, tasks in enumerate(inputs)
    ]
    remote = [r.remote for r in routed] | beam.Flatten()
    listed = (
        remote
        | "Folders" >> beam.MapTuple(lambda uri, _: (locations.parent(uri), 1))
        | "CountWanted" >> beam.CombinePerKey(sum)
        | "List" >> beam.FlatMapTuple(finder.list_folder)
    )
    found = (
        (remote, listed)
        | "Together" >> beam.Flatten()
        | "Join" >> beam.GroupByKey()
        | "Match" >> beam.FlatMapTuple(finder.match)
        | "Batch" >> beam.BatchElements(min_batch_size=256, max_batch_size=256)
        | "AskForTheRest" >> beam.FlatMap(finder.ask_all)
    )
    return *(r.ready for r in routed), found


class _Finder:
    """The first role that a task lacks may come from a listing. Any other is asked for."""

    def __init__(self, store: Store, roles: tuple[str, ...]) -> None:
        self._store, self._roles = store, roles

    def route(self, task: Any) -> Iterator[Any]:
        lacking = self._lacking(task)
        if any(locations.scheme_of(task.locations[role]) != locations.LOCAL for role in lacking):
            yield TaggedOutput("remote", (locations.public(task.locations[lacking[0]]), task))
        else:
            yield self._ask(task) if lacking else task

    def list_folder(self, folder: str, wanted: int) -> Iterator[tuple[str, Any]]:
        return ((entry.uri, entry) for entry in versions.listed(self._store, folder, wanted))

    def match(self, uri: str, values: Iterable[Any]) -> Iterator[Any]:
        entry = next((value for value in values if isinstance(value, Entry)), None)
        for task in values:
            if isinstance(task, Task):
                yield versions.with_entry(task, self._lacking(task)[0], entry) if entry else task

    def ask_all(self, tasks: list[Any]) -> Iterator[Any]:
        yield from (task for task in tasks if not self._lacking(task))
        yield from thread_map(self._ask, filter(self._lacking, tasks))

    def _lacking(self, task: Task) -> list[str]:
        return [] if task.failure else [r for r in self._roles if versions.lacks_version(task, r)]

    def _ask(self, task: Task) -> Task:
        for role in self._lacking(task):
            task = versions.asked(task, role, self._store)
        return task


@beam.ptransform_fn
def with_lookalikes(tasks_and_records: Any) -> Any:
    """Offers each task the records of its source's size that have its version or its file name."""
    return (
        tasks_and_records
        | "Together" >> beam.Flatten()
        | "BySize" >> beam.Map(_by_size)
        | "Join" >> beam.GroupByKey()
        | "Offer" >> beam.FlatMapTuple(_offer_lookalikes)
    )


def _by_size(photo: Any) -> tuple[str, Any]:
    return str(photo.source.source_bytes), photo


def _offer_lookalikes(size: str, photos: Iterable[Any]) -> Iterator[Any]:
    by_version, by_name = {}, collections.defaultdict(list)
    for record in (photo for photo in photos if isinstance(photo, Record)):
        by_version[portable_version(record.source.source_version) or None] = record
        by_name[locations.name_of(record.source.source_uri)].append(record)
    for task in (photo for photo in photos if isinstance(photo, Task)):
        if exact := by_version.get(portable_version(task.source.source_version)):
            yield task._replace(reason=task.reason if task.records else "moved", lookalikes=[exact])
        else:
            alike = by_name.get(locations.name_of(task.source.source_uri), [])
            yield task._replace(lookalikes=alike[:_MAX_LOOKALIKES])


class Sum(beam.CombineFn):
    """Adds all elements to one `Census` or `Totals`, whichever is the `kind`."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def create_accumulator(self) -> Any:
        return self._kind()

    def add_input(self, sums: Any, element: Any) -> Any:
        return sums.add(element)

    def merge_accumulators(self, parts: Iterable[Any]) -> Any:
        return functools.reduce(self._kind.merge, parts, self._kind())

    def extract_output(self, sums: Any) -> Any:
        return sums


@beam.ptransform_fn
def limit(work: Any, most: int) -> Any:
    """Splits the work into the `most` tasks that are most urgent, and the rest."""
    cut = AsSingleton(
        work
        | "Urgency" >> beam.Map(_urgency)
        | "MostUrgent" >> beam.combiners.Top.Smallest(most + 1)
        | "Cut" >> beam.Map(lambda ranks: ranks[most] if len(ranks) > most else None)
    )
    split = beam.Partition(lambda task, _, cut: int(bool(cut) and _urgency(task) >= cut), 2, cut)
    return tuple(work | "Split" >> split)


def _urgency(task: Any) -> tuple[int, int, str]:
    return REASONS.index(task.reason), task.listing.manifest_row or 0, task.source.source_uri
