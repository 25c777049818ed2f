"""Looking at sources without reading them: their versions, and whether they are still there."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.records import Failure
from dctshield_transforms.archive.model.task import Task
from dctshield_transforms.runtime.fetching import unread
from dctshield_transforms.storage import Entry, StorageError, Store

# A folder is listed if this many of its files are wanted, and only so far for each of them: a
# small manifest must not pay for listing a huge bucket.
_WORTH_LISTING = 8
_ENTRIES_A_ROW = 100


def listed(store: Store, folder: str, wanted: int) -> Iterator[Entry]:
    """Files of a folder, where listing them is cheaper than asking for each of the wanted ones.

    Whatever the listing misses is to be asked for by name, which also gives the true cause.
    """
    if wanted >= _WORTH_LISTING:
        with contextlib.suppress(StorageError):
            entries = itertools.islice(store.children(folder), wanted * _ENTRIES_A_ROW)
            yield from (entry for entry in entries if not entry.is_folder)


def lacks_version(task: Task, role: str) -> bool:
    """`role` is `source`, `mask` or `sidecar`."""
    return role in task.locations and not getattr(task.source, f"{role}_version")


def with_entry(task: Task, role: str, entry: Entry) -> Task:
    size = {"source_bytes": entry.size} if role == "source" else {}
    return task._replace(source=task.source._replace(**{f"{role}_version": entry.version}, **size))  # type: ignore[arg-type]


def asked(task: Task, role: str, store: Store) -> Task:
    """The task with one file's version from the store, or failed if that file is out of reach."""
    try:
        return with_entry(task, role, store.file_info(task.locations[role]))
    except StorageError as error:
        failure = unreachable(error, role)
        unreadable = failure if role == "source" else None
        return task._replace(failure=task.failure or failure, unreadable=unreadable)


def unreachable(error: StorageError, role: str) -> Failure:
    cause = unread(error, mask=role == "mask", sidecar=role == "sidecar")
    return Failure("failed", cause.kind, cause.message)


def is_gone(store: Store, *uris: str) -> bool | None:
    """Whether none of these locations has a file. None if the store gives no answer."""
    with contextlib.suppress(StorageError):
        return not any(map(store.is_file, uris))
    return None


def looked_for(task: Task, store: Store, roots: Sequence[str]) -> Task:
    """The task with the store's answer to whether its source is gone."""
    places = names.locations_of(task.source.source_uri, roots)
    return task._replace(is_gone=is_gone(store, *places))
