"""Comparing an output's files with their rows."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dctshield_transforms.archive.ledger import Ledger
from dctshield_transforms.archive.output import IMAGES, Output
from dctshield_transforms.archive.rows import ResultRow
from dctshield_transforms.storage import StorageError
from dctshield_transforms.storage.threads import thread_map

_MAX_EXAMPLES = 1000


class Problem(NamedTuple):
    kind: str
    output_uri: str | None
    detail: str


Measure = Callable[[ResultRow, bytes], Problem | None]


def verify(output: Output, measure: Measure | None = None) -> dict[str, Any]:
    """Count the files, and the problems by kind. `measure` is a further test of each whole file."""
    # Listed first, so that what a run publishes meanwhile has its row by the time that is read.
    strays = {entry.uri for entry in output.store.files(output.uri(IMAGES))}
    counts: collections.Counter[str] = collections.Counter()
    examples: list[dict[str, Any]] = []

    def stored() -> Iterator[ResultRow]:
        for row in Ledger(output).rows():
            if row.output_uri:
                strays.discard(row.output_uri)
                yield row

    def note(problem: Problem) -> None:
        counts[problem.kind] += 1
        if len(examples) < _MAX_EXAMPLES:
            examples.append(problem._asdict())

    checked = 0
    for problem in thread_map(lambda row: _check(output, row, measure), stored()):
        checked += 1
        if problem:
            note(problem)
    sound = checked - counts.total()
    for uri in sorted(strays):
        note(Problem("unrecorded", uri, "no row vouches for this file"))
    return {"checked": checked, "sound": sound, "problems": dict(counts), "examples": examples}


def _check(output: Output, row: ResultRow, measure: Measure | None) -> Problem | None:
    try:
        data = output.read(row.output_path or "")
    except StorageError as error:
        return Problem("unreadable", row.output_uri, str(error))
    if data is None:
        gone = Problem("missing", row.output_uri, "the file is gone")
        return None if row.status == "weak" else gone  # Nobody needs to keep weak files.
    if hashlib.sha256(data).hexdigest() != row.output_sha256:
        return Problem("altered", row.output_uri, "the file differs from its row's output_sha256")
    return measure(row, data) if measure else None
