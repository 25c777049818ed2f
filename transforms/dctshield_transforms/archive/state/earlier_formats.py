"""Reading what earlier releases stored, and making up for what they did not store."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from dctshield import Settings, SettingsError
from dctshield.photos import Photo
from dctshield.photos.formats.decoding import decode
from dctshield_transforms.archive.model import changes, names
from dctshield_transforms.archive.model.failures import EARLIER_ATTEMPT
from dctshield_transforms.archive.model.records import Record, RecordedSettings
from dctshield_transforms.archive.model.rows import SCHEMA_VERSION, ResultRow, from_stored, now
from dctshield_transforms.archive.model.rules import Setting
from dctshield_transforms.archive.model.run import new_id
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.storage import sha256
from dctshield_transforms.storage.threads import thread_map

#: Where schema 2 noted the old names of redacted photos, until the end of a run.
SUPERSEDED = "superseded"

_WORDED_CHANGE = re.compile(r"--([\w-]+) \(was (.*?), now (.*?)\)(?=, |$)")
_LONG_AGO = "2000-01-01T00:00:00+00:00"


def from_row(row: ResultRow) -> Record:
    """The record in a row of any release."""
    if row.schema_version < 3:
        row = row._replace(metadata=_policy_in(row.settings))
        if (row.error or "").endswith("the published file stays"):
            row = row._replace(attempt_hash=EARLIER_ATTEMPT)
    return Record.from_row(row)


def from_json(values: dict[str, Any]) -> Record:
    """The same for a JSON file. In schema 1, its input columns may hold values of any type."""
    if values["schema_version"] == 1:
        from dctshield_transforms.manifests import PhotoRow

        given = (values[column] for column in ("manifest_uri", "manifest_row", "source_uri"))
        photo = PhotoRow(*given, extra=values["extra"])
        values = values | {c: getattr(photo, c) for c in ("manifest_uri", "manifest_row", "extra")}
    return from_row(from_stored(values))


@functools.lru_cache(1024)
def _policy_in(settings: str | None) -> str | None:
    return settings and json.loads(settings).get("metadata", "safe")


def choices(output: Output) -> dict[Setting, str]:
    """The accepted changes of settings. Schema 2 keyed them by the words of a message."""
    if not isinstance(output.choices, dict):
        return {(c["setting"], c["was"], c["now"]): c["choice"] for c in output.choices}
    return {
        (flag.replace("-", "_"), *(None if v == "not given" else v for v in (was, now))): choice  # type: ignore[misc]
        for words, choice in output.choices.items()
        for flag, was, now in _WORDED_CHANGE.findall(words)
    }


def adopted(output: Output, records: Callable[[], Iterable[Record]]) -> list[Record]:
    """The records that an earlier release would have stored had it not been killed.

    It recorded a file only after writing it, so a public file may have no record. Such a file is
    recognised by its bytes, in another record or in `pictures/`.
    """
    if output.schema_version == SCHEMA_VERSION:
        return []
    marks = map(output.read_json, (f"{SUPERSEDED}/{n}" for n in output.names_in(SUPERSEDED)))
    superseded = {pair for mark in marks if mark for pair in mark["files"].items()}
    listed = (output.path_of(e.uri) or "" for e in output.store.files(output.uri(names.IMAGES)))
    strays = {names.name_of(path.partition("/")[2]): path for path in listed}
    found, failed = [], {}
    for record in records():
        if not record.file:
            failed[record.key] = record.recorded_at
        elif (
            strays.pop(record.name, None) and (record.name, record.file.output_sha256) in superseded
        ):
            retired = {record.shown or "": new_id()}
            found.append(record._replace(retired_pictures=retired, recorded_at=now()))
    digests = thread_map(lambda path: sha256(output.read(path) or b""), strays.values())
    unowned = dict(zip(strays, digests, strict=True))
    wanted = set(unowned.values())
    known = itertools.chain(_cached_records(output), records()) if unowned else ()
    owners: dict[Any, Record] = {}
    for record in known:
        if record.is_published and (digest := record.files[0].output_sha256) in wanted:
            owners[digest] = owners[record.name, digest] = record
    for name, digest in unowned.items():
        if owner := owners.get((name, digest)) or owners.get(digest):
            at = failed.get((name, owner.source.source_uri))
            files = (owner.files[0]._replace(output_version=None),)
            found.append(
                owner._replace(name=name, files=files, recorded_at=now(at) if at else _LONG_AGO)
            )
    return found


def _cached_records(output: Output) -> Iterator[Record]:
    uris = (entry.uri for entry in output.store.files(output.uri("pictures")))
    for data in thread_map(output.store.read_if_there, uris):
        with contextlib.suppress(ValueError):
            yield from map(from_json, json.loads(data or b"")["records"])


class SettingsFinder:
    """Finds the settings behind a `settings_hash` of schema 1: this run's, or a run file's."""

    def __init__(self, settings: Settings, runs: Callable[[], Iterable[dict[str, Any]]]) -> None:
        self._settings, self._runs = settings, runs
        self._find = functools.cache(self._search)

    def completed(self, record: Record) -> Record:
        if record.settings.settings:
            return record
        return record._replace(settings=self._find(record.settings))

    def _search(self, old: RecordedSettings) -> RecordedSettings:
        stored = (run["settings"] for run in self._runs())
        for values in itertools.chain([vars(self._settings)], stored):
            with contextlib.suppress(SettingsError):
                settings = changes.from_stored(values).with_preset(old.preset)
                if settings.settings_hash == old.settings_hash:
                    text = changes.recorded(settings, None, None).settings
                    return old._replace(settings=text, metadata=old.metadata or settings.metadata)
        return old


def was_made_from(photo: Photo, data: bytes, psnr: float) -> bool:
    """Whether a file of schema 1, which has no fingerprint, was made from the pixels of `photo`.

    Its stored PSNR is a checksum of sorts: it holds the exact sum of the squared differences
    between the file and its source, which any edit changes.
    """
    file = decode(data, Settings(max_bytes=len(data), max_pixels=2**62))
    pixels, alpha = file.upright(lambda samples: samples)
    if pixels.shape != photo.pixels.shape or not np.array_equal(alpha, photo.alpha):  # type: ignore[arg-type]
        return False
    lines = zip(pixels, photo.pixels, strict=True)
    error = sum(int(np.square(a.astype(np.int64) - b).sum()) for a, b in lines) / pixels.size
    measured = 10 * math.log10(255**2 / error) if error else 100.0
    same_profile = file.colour.profile == (photo.profile or b"")
    return same_profile and math.isclose(measured, psnr, rel_tol=1e-13)
