"""Comparing an output's files with their records."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dctshield_transforms import locations
from dctshield_transforms.archive.ledger import Ledger
from dctshield_transforms.archive.output import IMAGES, Output
from dctshield_transforms.archive.records import Record
from dctshield_transforms.archive.takedowns import Takedowns
from dctshield_transforms.archive.withdrawal import sha256
from dctshield_transforms.storage import StorageError
from dctshield_transforms.storage.threads import thread_map

_MAX_EXAMPLES = 1000


class Problem(NamedTuple):
    kind: str
    output_uri: str | None
    detail: str


Measure = Callable[[Record, bytes], Problem | None]


def verify(output: Output, measure: Measure | None = None) -> dict[str, Any]:
    """Count the files, and the problems by kind. `measure` is a further test of each whole file."""
    old_folders = output.old_image_folders
    # Listed first, so that what a run publishes meanwhile has its record by the time that is read.
    strays = {e.uri for f in (output.uri(IMAGES), *old_folders) for e in output.store.files(f)}
    takedowns = Takedowns.read(output)
    published: dict[str, str] = {}
    counts: collections.Counter[str] = collections.Counter()
    examples: list[dict[str, Any]] = []

    def stored() -> Iterator[tuple[Record, list[str], str | None]]:
        """Each record of a file, its copies in old folders, and another file of its source."""
        for record in Ledger(output).records():
            if not (record.file and record.path):
                continue
            uri, copies, first = output.uri(record.path), [], None
            if record.is_published:
                inside = record.path.partition("/")[2]
                copies = [c for f in old_folders if (c := locations.join(f, inside)) in strays]
                first = published.setdefault(record.source.source_uri, uri)
            strays.difference_update([uri, *copies])
            yield record, copies, None if first == uri else first

    def check(record: Record, copies: list[str], other: str | None) -> Problem | None:
        uri = output.uri(record.path or "")
        if takedowns.holds(record.name, record.source):
            return Problem("taken_down", uri, "a takedown names this photo; any run removes it")
        if other:
            return Problem("duplicate", uri, f"{other} is of the same source; prune removes one")
        return _compare(output, record, copies, measure)

    def note(problem: Problem) -> None:
        counts[problem.kind] += 1
        if len(examples) < _MAX_EXAMPLES:
            examples.append(problem._asdict())

    checked = 0
    for problem in thread_map(lambda found: check(*found), stored()):
        checked += 1
        if problem:
            note(problem)
    sound = checked - counts.total()
    for uri in sorted(strays):
        note(Problem("unrecorded", uri, "no row vouches for this file"))
    return {"checked": checked, "sound": sound, "problems": dict(counts), "examples": examples}


def _compare(
    output: Output, record: Record, copies: list[str], measure: Measure | None
) -> Problem | None:
    assert record.file
    for uri in (*copies, output.uri(record.path or "")):
        try:
            data = output.store.read_if_there(uri)
        except StorageError as error:
            return Problem("unreadable", uri, str(error))
        if data is None:
            # Nobody needs to keep weak files.
            return Problem("missing", uri, "the file is gone") if record.is_published else None
        if sha256(data) != record.file.output_sha256:
            return Problem("altered", uri, "the file differs from its row's output_sha256")
    return measure(record, data) if measure and data else None
