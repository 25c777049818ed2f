"""Telling one photo's storage fault from a fault that would hit every photo.

Counting failures cannot tell them apart, because a night's only work may be the same hundred bad
files. So after a failure, dctshield tries the same step on a file that is known to be sound. If
that works, only the one photo fails. If not, `RunError` ends the run or fails the bundle.
"""

from __future__ import annotations

import collections
import contextlib
import posixpath
import threading
import uuid
from collections.abc import Iterable, Iterator

from dctshield_transforms import locations
from dctshield_transforms.storage import Entry, StorageError, Store
from dctshield_transforms.storage.threads import thread_map

#: How many sound sources are kept to try again, and how many failures in a row are suspicious.
SAMPLE_SOURCES = 20

#: The kinds of `StorageError` with which a working store answers about one name.
ABOUT_THE_NAME = frozenset({"missing", "bad_location"})


class RunError(RuntimeError):
    """The run cannot go on: its output, its sources or its worker fail for every photo."""


@contextlib.contextmanager
def fatal(what: str) -> Iterator[None]:
    """Turn a storage fault into a `RunError`, with `what` before its cause."""
    try:
        yield
    except StorageError as error:
        raise RunError(f"{what}: {error}") from None


class Sources:
    """Reads photos for the threads of one process, and remembers some that it could read.

    `sample` names sources that are known to be there, for the time before any has been read.
    """

    def __init__(self, store: Store, max_bytes: int, sample: Iterable[str] = ()) -> None:
        self._store, self._max_bytes = store, max_bytes
        self._sound = collections.deque(sample, SAMPLE_SOURCES)
        #: The latest locations that have failed since a read last worked, with their errors.
        self._failed: dict[str, StorageError] = {}
        self._lock = threading.Lock()

    def fetch(self, location: str, max_bytes: int | None = None) -> tuple[bytes, Entry]:
        """A file's bytes and entry. Raises `StorageError`, and notes it for `check`."""
        with self._noting_failure(location):
            fetched = self._store.fetch(location, max_bytes or self._max_bytes)
        with self._lock:
            self._failed.clear()
            if location not in self._sound:
                self._sound.appendleft(location)
        return fetched

    def size(self, location: str) -> int:
        """A file's size, or 0 if its store gives none. Raises as `fetch` does."""
        with self._noting_failure(location):
            return self._store.file_info(location).size or 0

    def check(self, after: int = 1) -> None:
        """Raise `RunError` if the latest failures would hit every photo.

        Nothing is tried until `after` different files have failed in a row. A caller that tries
        failed photos again later can afford `SAMPLE_SOURCES`, which is also the most.
        """
        with self._lock:
            sound, failed = list(self._sound), dict(self._failed)
        refused = [name for name, error in failed.items() if error.kind not in ABOUT_THE_NAME]
        # "No such file" comes from a store that works, so only many of those are suspicious.
        if len(failed) < (after if refused else SAMPLE_SOURCES):
            return
        # One read usually settles it. In an outage each takes long, so the rest go together.
        kinds = [self._fault_of(location) for location in sound[:1]]
        if None not in kinds:
            kinds += thread_map(self._fault_of, sound[1:])
        if None in kinds:
            with self._lock:
                self._failed.clear()
            return
        latest = (refused or list(failed))[-1]
        if refused:
            # With no sound file left to ask, a store that can say "no such file" is up and lets us
            # in. That excuses one refusal.
            unproven = ABOUT_THE_NAME.issuperset(kinds) and len(refused) == 1
            its_own = unproven and self._fault_of(_unused_name(latest)) == "missing"
        else:
            # Many files may well have been deleted, but not if their bucket or folder is gone too.
            its_own = self._is_there(_bucket_or_folder(latest))
        if not its_own:
            raise RunError(f"none of the input's photos can be read, such as {failed[latest]}")

    def _is_there(self, folder: str) -> bool:
        try:
            return self._store.exists(folder)
        except StorageError:
            return False

    def _fault_of(self, location: str) -> str | None:
        """The kind of error that reading a file gives now, or None if it can be read."""
        try:
            self._store.read(location, self._max_bytes)
        except StorageError as error:
            return None if error.kind == "too_large" else error.kind
        return None

    @contextlib.contextmanager
    def _noting_failure(self, location: str) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            if error.kind != "too_large":
                with self._lock:
                    self._failed[location] = error
                    if len(self._failed) > SAMPLE_SOURCES:
                        del self._failed[min(self._failed, key=self._is_refusal)]
            raise

    def _is_refusal(self, location: str) -> bool:
        return self._failed[location].kind not in ABOUT_THE_NAME


def check_writable(store: Store, folder: str, error: StorageError) -> None:
    """After a write below `folder` gave `error`, raise `RunError` if any name would fail there."""
    probe = locations.join(folder, f".dctshield-{uuid.uuid4().hex}.tmp")
    try:
        if error.kind == "disk_full":  # An empty file would still fit.
            raise error
        store.write(probe, b"")
        store.delete(probe)
    except StorageError:
        raise RunError(f"cannot write to the output: {error}") from None


def _unused_name(beside: str) -> str:
    location = locations.canonical(beside)
    suffix = posixpath.splitext(locations.name_of(location))[1]
    return locations.join(locations.parent(location), uuid.uuid4().hex + suffix)


def _bucket_or_folder(location: str) -> str:
    scheme, host, _ = locations.split(location)
    if scheme in locations.BUCKETS:
        return f"{scheme}://{host}"
    return locations.parent(locations.canonical(location))
