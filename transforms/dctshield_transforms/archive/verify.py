"""Comparing an output's files with their records."""

from __future__ import annotations

import collections
import functools
import json
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from dctshield import PhotoError, Settings, Shield
from dctshield.figures import Measured
from dctshield.photos import Photo, read_photo, shrunk
from dctshield.settings import MIN_SIDE
from dctshield_transforms import locations
from dctshield_transforms.archive.model import changes
from dctshield_transforms.archive.model.names import IMAGES
from dctshield_transforms.archive.model.records import Record, Source
from dctshield_transforms.archive.model.rules import Rules
from dctshield_transforms.archive.model.task import Cause
from dctshield_transforms.archive.plan import identity, versions
from dctshield_transforms.archive.plan.decide import decide
from dctshield_transforms.archive.state.ledger import Ledger
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.archive.state.takedowns import Takedowns
from dctshield_transforms.storage import StorageError, Store, sha256
from dctshield_transforms.storage.threads import thread_map

#: Devices and precisions agree on `latent_ratio` to within this.
_TOLERANCE = 0.02
#: For a file of an earlier release, which was measured in other views.
_OUTDATED_TOLERANCE = 0.08
_MAX_EXAMPLES = 1000
_DUE = {
    Cause.TAKEN_DOWN: "a takedown names this photo; any run removes it",
    Cause.SECOND_NAME: "another file is of the same source; prune removes this one",
    Cause.SUPERSEDED: "its source is gone, and a copy of it was edited; any run removes it",
    Cause.METADATA: "it may have more metadata than the output's policy keeps; any run rewrites it",
}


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
        self._shields: dict[tuple[str | None, ...], Shield] = {}
        self._lock = threading.Lock()
        # The files of one photo come close together, and share the decoding of its source.
        self._photo = functools.lru_cache(2)(self._read)

    def __call__(self, part: Record, data: bytes) -> Problem | None:
        if (file := part.files[0]).copied:  # Its unprotected original is not known.
            return None
        try:
            with self._lock:
                found = self._measure(part, data).values()
        except (PhotoError, StorageError) as error:
            return Problem("not_measured", file.output_uri, str(error))
        tolerance = _OUTDATED_TOLERANCE if changes.is_outdated(part.settings) else _TOLERANCE
        figure, now, recorded = "latent_ratio", max(m.ratio for m in found), file.latent_ratio or 0
        if file.likeness is not None and (alike := [m.likeness for m in found if m.likeness]):
            figure, recorded = "likeness", file.likeness
            now = max(alike, key=lambda one: one.share).file
        if now > recorded + tolerance:
            detail = f"{figure} is {now:.3f}, and its row says {recorded:.3f}"
            return Problem("weaker", file.output_uri, detail)
        return None

    def close(self) -> None:
        for shield in self._shields.values():
            shield.close()

    def _measure(self, part: Record, data: bytes) -> dict[str, Measured]:
        made, file = part.settings, part.files[0]
        if made.settings:
            stored = json.loads(made.settings)
            asked = {
                n: stored[n] for n in ("against", "vae", "edit_range", "max_side") if n in stored
            }
            asked |= {"objective": "round-trip"} if stored.get("objective") == "round-trip" else {}
        else:
            asked = {"vae": (made.vae or "").split(","), "edit_range": made.edit_range}
            asked["max_side"] = max(file.width or 0, file.height or 0, MIN_SIDE)
        settings = Settings(preset=made.preset or "", device=self._device, proposer="none", **asked)
        photo = shrunk(self._photo(part.source, settings), file.side)
        if (models := (made.vae, settings.recipe.objective)) not in self._shields:
            self._shields[models] = Shield(settings)
        shield = self._shields[models]
        shield.settings = settings
        return shield.measure(photo, data)

    def _read(self, source: Source, settings: Settings) -> Photo:
        original = read_unchanged(self._sources, source.source_uri, source.source_sha256)
        more = (source.mask_uri, source.mask_sha256), (source.sidecar_uri, source.sidecar_sha256)
        mask, sidecar = (read_unchanged(self._sources, u, sha) if u else None for u, sha in more)
        return read_photo(original, settings, mask, sidecar)


def check_files(
    output: Output, sources: Store, measure: RatioCheck | None = None
) -> dict[str, Any]:
    """Count the files, and the problems by kind. `measure` is a further test of each whole file."""
    # Listed first, so that what a run publishes meanwhile has its record by the time that is read.
    strays = {entry.uri for folder in output.uris(IMAGES) for entry in output.store.files(folder)}
    ledger, rules = Ledger(output), Rules(Takedowns.read(output).barred, metadata=output.metadata)
    retired: dict[str | None, str] = {}
    for picture, run_id in (mark for r in ledger.records() for mark in r.retired_pictures.items()):
        retired[picture] = max(run_id, retired.get(picture, ""))
    counts: collections.Counter[str] = collections.Counter()
    examples: list[dict[str, Any]] = []

    def stored() -> Iterator[tuple[Record, list[str], Cause | None]]:
        """Each recorded file with the places that have it, and why `decide` would not leave it."""
        for task in identity.all_unlisted(ledger.records, output.roots):
            is_web = locations.scheme_of(task.source.source_uri) in locations.WEB
            if (retired_in := retired.get(task.records[0].shown)) and not is_web:
                task = versions.looked_for(task, sources, output.roots)
                task = task._replace(retired_in=retired_in)
            due = decide(task._replace(pruned=Cause.SECOND_NAME), rules).amendments
            for record in task.records:
                cause = next((a.cause for a in due if a.before is record and a.cause in _DUE), None)
                for path, file in record.paths.items():
                    own, *old = output.uris(path)
                    yield record.part(file.rendition), [*strays.intersection(old), own], cause
                    strays.difference_update([own, *old])

    def check(part: Record, uris: list[str], cause: Cause | None) -> Problem | None:
        if cause:
            return Problem(cause.value, uris[-1], _DUE[cause])
        return _compare(output, part, uris, measure)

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
    output: Output, part: Record, uris: list[str], measure: RatioCheck | None
) -> Problem | None:
    file = part.files[0]
    for uri in uris:
        try:
            data = output.store.read_if_there(uri)
        except StorageError as error:
            return Problem("unreadable", uri, str(error))
        if data is None:
            # Nobody needs to keep weak files.
            return Problem("missing", uri, "the file is gone") if file.status != "weak" else None
        if sha256(data) != file.output_sha256:
            return Problem("altered", uri, "the file differs from its row's output_sha256")
    return measure(part, data) if measure and data else None
