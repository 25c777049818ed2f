"""Comparing an output's files with their records."""

from __future__ import annotations

import collections
import json
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from dctshield import PhotoError, Settings, Shield
from dctshield.photos import read_photo
from dctshield.settings import MIN_SIDE
from dctshield_transforms import locations
from dctshield_transforms.archive import changes
from dctshield_transforms.archive.ledger import Ledger
from dctshield_transforms.archive.output import IMAGES, Output
from dctshield_transforms.archive.records import Record
from dctshield_transforms.archive.takedowns import Takedowns
from dctshield_transforms.storage import StorageError, Store, sha256
from dctshield_transforms.storage.threads import thread_map

#: Devices and precisions agree on `latent_ratio` to within this.
_TOLERANCE = 0.02
#: For a file of an earlier release, which was measured in other views.
_OUTDATED_TOLERANCE = 0.08
_MAX_EXAMPLES = 1000


class Problem(NamedTuple):
    kind: str
    output_uri: str | None
    detail: str


def read_unchanged(store: Store, uri: str, digest: str | None) -> bytes:
    """A file that a row names, if it still has the row's SHA-256."""
    data = store.read(uri, Settings.max_bytes)
    if sha256(data) != digest:
        raise PhotoError("changed", f"{uri} has changed since it was measured")
    return data


class RatioCheck:
    """Tells whether a file protects as well as its record says. It measures one photo at a time."""

    def __init__(self, sources: Store, device: str) -> None:
        self._sources, self._device = sources, device
        self._shields: dict[str | None, Shield] = {}
        self._lock = threading.Lock()

    def __call__(self, record: Record, data: bytes) -> Problem | None:
        file = record.file
        if not file or file.copied:  # Its unprotected original is not known.
            return None
        try:
            with self._lock:
                ratio = self._ratio(record, max(file.width or 0, file.height or 0, MIN_SIDE), data)
        except (PhotoError, StorageError) as error:
            return Problem("not_measured", file.output_uri, str(error))
        tolerance = _OUTDATED_TOLERANCE if changes.is_outdated(record.making) else _TOLERANCE
        if ratio > file.latent_ratio + tolerance:
            detail = f"latent_ratio is {ratio:.3f}, and its row says {file.latent_ratio:.3f}"
            return Problem("weaker", file.output_uri, detail)
        return None

    def close(self) -> None:
        for shield in self._shields.values():
            shield.close()

    def _ratio(self, record: Record, side: int, data: bytes) -> float:
        source, making, store = record.source, record.making, self._sources
        if making.settings:
            stored = json.loads(making.settings)
            asked = {n: stored[n] for n in ("against", "vae", "edit_range") if n in stored}
        else:
            asked = {"vae": (making.vae or "").split(","), "edit_range": making.edit_range}
        settings = Settings(preset=making.preset or "", max_side=side, device=self._device, **asked)
        original = read_unchanged(store, source.source_uri, source.source_sha256)
        mask = read_unchanged(store, uri, source.mask_sha256) if (uri := source.mask_uri) else None
        if making.vae not in self._shields:
            self._shields[making.vae] = Shield(settings)
        shield = self._shields[making.vae]
        shield.settings = settings
        return shield.latent_ratio(read_photo(original, settings, mask), data)


def verify(output: Output, measure: RatioCheck | None = None) -> dict[str, Any]:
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
    output: Output, record: Record, copies: list[str], measure: RatioCheck | None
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
