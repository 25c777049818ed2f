"""`pictures/`: the files that have been made of each picture, whatever its sources were called.

It lets a worker find, in one request, a file to reuse for a renamed or copied source. An entry is
written before its file and never removed, so it counts only while that file has the entry's bytes.
"""

from __future__ import annotations

import threading
import weakref

from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.records import Listing, Record
from dctshield_transforms.archive.rows import from_stored

# A placeholder may have thousands of copies, and any one of them serves.
_MAX_RECORDS = 16

_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
_making_a_lock = threading.Lock()


def lock_of(run_id: str, picture: str) -> threading.Lock:
    """Held while a picture is worked on, so that a run's copies of it wait and reuse it."""
    with _making_a_lock:
        return _locks.setdefault(f"{run_id} {picture}", threading.Lock())


class Pictures:
    """Reads each entry once, so make one for each photo."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._read: dict[str, list[Record]] = {}

    def records(self, picture: str | None) -> list[Record]:
        """The records that this picture has had, newest first."""
        if not picture:
            return []
        if picture not in self._read:
            stored = self._output.read_json(_path(picture)) or {"records": []}
            self._read[picture] = [Record.from_row(from_stored(row)) for row in stored["records"]]
        return self._read[picture]

    def add(self, picture: str, *records: Record) -> None:
        new = {record.name: record._replace(listing=Listing()) for record in records}
        kept = [*new.values(), *(r for r in self.records(picture) if r.name not in new)]
        self._read[picture] = kept = kept[:_MAX_RECORDS]
        rows = (record.as_row()._asdict() for record in kept)
        filled = [{column: v for column, v in row.items() if v is not None} for row in rows]
        self._output.write_json(_path(picture), {"records": filled})


def _path(picture: str) -> str:
    return f"pictures/{picture[:2]}/{picture}.json"
