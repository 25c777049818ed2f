"""The versions of sources and masks, from listings where that takes fewer calls than asking."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from dctshield_transforms import locations
from dctshield_transforms.archive.planning.tasks import Task
from dctshield_transforms.runtime.fetching import unread
from dctshield_transforms.storage import Entry, StorageError, Store
from dctshield_transforms.storage.threads import thread_map

# A folder is listed if this many of its files are wanted, and only so far for each of them: a
# small manifest must not pay for listing a huge bucket.
_WORTH_LISTING = 8
_ENTRIES_A_ROW = 100


@beam.ptransform_fn
def with_versions(inputs: Any, store: Store, *, mask: bool = False) -> Any:
    """Fills in each task's `source_version`, or with `mask` its `mask_version`, or fails it.

    It takes and gives several PCollections, since a local runner encodes whatever is flattened.
    """
    finder = _Finder(store, mask)
    routed = [
        tasks | f"Route{n}" >> beam.FlatMap(finder.route).with_outputs("remote", main="ready")
        for n, tasks in enumerate(inputs)
    ]
    remote = [r.remote for r in routed] | beam.Flatten() | "Key" >> beam.Map(finder.keyed)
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
    def __init__(self, store: Store, mask: bool) -> None:
        self._store = store
        self._mask = mask

    def route(self, task: Task) -> Iterator[Any]:
        if not self._lacks_version(task):
            yield task
        elif locations.scheme_of(self._location(task)) == locations.LOCAL:
            yield self._ask(task)
        else:
            yield beam.pvalue.TaggedOutput("remote", task)

    def keyed(self, task: Task) -> tuple[str, Any]:
        return locations.public(self._location(task)), task

    def list_folder(self, folder: str, wanted: int) -> Iterator[tuple[str, Any]]:
        if wanted >= _WORTH_LISTING:
            # Whatever the listing misses is asked for by name, which also gives the true cause.
            with contextlib.suppress(StorageError):
                for entry in itertools.islice(
                    self._store.children(folder), wanted * _ENTRIES_A_ROW
                ):
                    if not entry.is_folder:
                        yield entry.uri, entry

    def match(self, uri: str, values: Iterable[Any]) -> Iterator[Any]:
        entry = next((value for value in values if isinstance(value, Entry)), None)
        for task in values:
            if isinstance(task, Task):
                yield self._with_entry(task, entry) if entry else task

    def ask_all(self, tasks: list[Any]) -> Iterator[Any]:
        yield from (task for task in tasks if not self._lacks_version(task))
        yield from thread_map(self._ask, filter(self._lacks_version, tasks))

    def _location(self, task: Task) -> str:
        return (task.mask_location or "") if self._mask else task.location

    def _lacks_version(self, task: Task) -> bool:
        version = task.source.mask_version if self._mask else task.source.source_version
        return not task.failure and bool(self._location(task)) and not version

    def _ask(self, task: Task) -> Task:
        try:
            return self._with_entry(task, self._store.file_info(self._location(task)))
        except StorageError as error:
            failure = unread(error, mask=self._mask)
            return task.failed(failure.kind, failure.message)

    def _with_entry(self, task: Task, entry: Entry) -> Task:
        if self._mask:
            return task._replace(source=task.source._replace(mask_version=entry.version))
        source = task.source._replace(source_version=entry.version, source_bytes=entry.size)
        return task._replace(source=source)
