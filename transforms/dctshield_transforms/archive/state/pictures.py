"""`pictures/`, a cache that spares a renamed or copied photo its solve. Deleting it loses no photo.

It holds the records of each picture, whatever its sources were called. An entry is never removed,
so it counts only while its file has the recorded bytes. Until the end of a run it also holds the
files that the run has overwritten, since another photo of that run may need one.
"""

from __future__ import annotations

import contextlib

from dctshield_transforms.archive.model.records import Listing, Record
from dctshield_transforms.archive.state import earlier_formats
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.runtime.faults import RunError

#: The folder of overwritten files, each under its SHA-256.
SET_ASIDE = "pictures/set-aside"

# A placeholder may have thousands of copies, and any one of them serves.
_MAX_RECORDS = 16


class Pictures:
    """Reads each entry only once, so make one for each photo."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._read: dict[str, list[Record]] = {}

    def records(self, picture: str) -> list[Record]:
        """The records that this picture has had, newest first."""
        if picture not in self._read:
            self._read[picture] = []
            with contextlib.suppress(RunError):  # A damaged entry is as good as none.
                stored = self._output.read_json(_path(picture)) or {"records": []}
                self._read[picture] = list(map(earlier_formats.from_json, stored["records"]))
        return self._read[picture]

    def add(self, *records: Record) -> None:
        """Add records of the first one's picture."""
        if not (picture := records[0].source.picture_sha256):
            return
        new = {r.name: r._replace(listing=Listing()) for r in reversed(records)}
        kept = [*reversed(new.values()), *(r for r in self.records(picture) if r.name not in new)]
        self._read[picture] = kept = kept[:_MAX_RECORDS]
        self._output.write_json(_path(picture), {"records": [r.as_json() for r in kept]})


def _path(picture: str) -> str:
    return f"pictures/{picture[:2]}/{picture}.json"
