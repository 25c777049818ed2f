"""What one worker process does with a photo: fetch it, and find or make its rows."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import threading
import weakref
from importlib import metadata
from typing import TYPE_CHECKING

from dctshield import PhotoError, WorkerError
from dctshield.evaluation.measurement import FAILED, SKIPPED, Measurement
from dctshield.evaluation.protocol import Protocol
from dctshield.photos import is_marked
from dctshield_pipeline.evaluate import parquet
from dctshield_transforms import locations
from dctshield_transforms.archive import faults
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.run import Run
from dctshield_transforms.manifests import PhotoRow, has_photo_suffix
from dctshield_transforms.manifests.row import storable
from dctshield_transforms.runtime import progress
from dctshield_transforms.runtime.decoders import Decoder
from dctshield_transforms.storage import StorageError

if TYPE_CHECKING:
    from dctshield.evaluation.bench import Bench

FINISHED = "finished"


class Worker:
    """One a process. It loads the models at its first photo, and takes photos in turn."""

    def __init__(self, run: Run, protocol: Protocol) -> None:
        self._run, self._protocol = run, protocol
        self._output = Output(run.output, run.output_store)
        self._decoder = Decoder(run.options.decode_timeout)
        weakref.finalize(self, self._decoder.close)
        self._turn = threading.Lock()
        self._bench: Bench | None = None
        self._broken: str | None = None
        self._done = self._failed = 0

    def rows(self, photo: PhotoRow) -> list[Measurement]:
        """At least one row. Raises only for a fault that would hit every photo."""
        with self._turn:
            if photo.status:
                rows = [_unmeasured(photo.status, photo.error_kind, photo.error)]
            else:
                rows = self._attempt(photo)
                self._done += 1
                self._failed += any(row.status == FAILED for row in rows)
                self._report()
        return [
            dataclasses.replace(
                row,
                source_uri=photo.source_uri,
                manifest_row=photo.manifest_row,
                error=row.error and storable(self._run.redact(row.error)),
            )
            for row in rows
        ]

    def _attempt(self, photo: PhotoRow) -> list[Measurement]:
        try:
            return self._evaluate(photo)
        except PhotoError as error:
            unknown = photo.scanned and not has_photo_suffix(photo.source_uri)
            status = SKIPPED if unknown and error.kind == "not_an_image" else FAILED
            return [_unmeasured(status, error.kind, error.message)]

    def _evaluate(self, photo: PhotoRow) -> list[Measurement]:
        data = self._fetch(photo.source_location)
        mask = self._fetch(photo.mask_location, mask=True) if photo.mask_location else None
        if is_marked(data):
            message = "dctshield wrote this file; an evaluation starts from the original"
            raise PhotoError("already_protected", message)
        prompts = (text for name, text in photo.extra.items() if name.strip().lower() == "prompt")
        prompt, bench = next(prompts, ""), self._loaded()
        path = f"{FINISHED}/{self._key(bench, data, mask, prompt)}.parquet"
        if stored := self._output.read(path):
            return parquet.read_results(stored)
        settings = self._protocol.settings
        if self._protocol.square:  # It is cut out first, and shrunk afterwards.
            settings = dataclasses.replace(settings, max_side=None)
        name = locations.name_of(photo.source_uri)
        rows = bench.evaluate(
            self._decoder.read(data, settings, mask),
            prompt,
            lambda what, done, planned: self._report(solving=[(f"{what}, {name}", done, planned)]),
        )
        if all(row.status != FAILED for row in rows):
            self._output.write(path, parquet.results_file(rows, features=True))
        return rows

    def _key(self, bench: Bench, data: bytes, mask: bytes | None, prompt: str) -> str:
        """Names all that decides a photo's rows, down to the metrics that could be loaded."""
        target = self._protocol.options.target
        files = (data, mask or b"", self._fetch(target) if target else b"")
        decisive = [
            [hashlib.sha256(file).hexdigest() for file in files],
            prompt,
            self._protocol.describe(),
            sorted(bench.metrics.missing),
            metadata.version("dctshield"),
        ]
        return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:32]

    def _fetch(self, location: str, *, mask: bool = False) -> bytes:
        try:
            return self._run.source_store.read(location, self._protocol.settings.max_bytes)
        except StorageError as error:
            raise faults.unread(error, mask=mask) from None

    def _loaded(self) -> Bench:
        if self._bench is None and not self._broken:
            self._report(loading=True)
            from dctshield.evaluation.bench import Bench

            _quiet_libraries()
            try:
                self._bench = Bench(self._protocol, self._run.source_store.read)
            except WorkerError as error:
                self._broken = self._run.redact(" ".join(str(error).split()))
        if self._bench is None:
            raise WorkerError(self._broken)
        return self._bench

    def _report(self, **values: object) -> None:
        counts = {"done": self._done, "failed": self._failed}
        progress.report(self._run.progress_folder, str(os.getpid()), **counts, **values)


def _unmeasured(status: str, kind: str | None, message: str | None) -> Measurement:
    return Measurement(status=status, error_kind=kind, error=message)


def _quiet_libraries() -> None:
    """Their bars and advice would break up the line of progress."""
    import diffusers
    import transformers

    for library in (diffusers, transformers):
        library.utils.logging.set_verbosity_error()
        library.utils.logging.disable_progress_bar()
