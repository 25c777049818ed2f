"""What one worker process does with a photo: fetch it, and find or make its rows."""

from __future__ import annotations

import dataclasses
import json
import threading
from importlib import metadata
from typing import TYPE_CHECKING

from dctshield import PhotoError, WorkerError
from dctshield.evaluation.protocol import Protocol
from dctshield.evaluation.rows import FAILED, Row
from dctshield.photos import is_marked
from dctshield_pipeline.evaluate import parquet
from dctshield_transforms import PhotoRow, Run, locations
from dctshield_transforms.archive import Output
from dctshield_transforms.manifests import status_of, storable
from dctshield_transforms.runtime import Model, Reporter, Runtime, unread
from dctshield_transforms.storage import StorageError, sha256

if TYPE_CHECKING:
    from dctshield.evaluation.bench import Bench

FINISHED = "finished"


class Evaluator:
    """Loads the models at its process's first photo. The process takes photos in turn."""

    def __init__(self, runtime: Runtime, run: Run, protocol: Protocol) -> None:
        self._runtime, self._run, self._protocol = runtime, run, protocol
        self._output = Output(run.output, run.output_store)
        self._turn = runtime.once(("turn", run.id), threading.Lock)
        self._bench: Model[Bench] = runtime.once((Model, run.id), Model)
        self._reporter = runtime.once((Reporter, run.id), lambda: Reporter(run.progress_folder))

    def rows(self, photo: PhotoRow) -> list[Row]:
        """At least one row. Raises only for a fault that would hit every photo."""
        status = photo.status or FAILED
        rows = [Row(status=status, error_kind=photo.error_kind, error=photo.error)]
        if not photo.status:
            self._reporter.started()
            try:
                with self._turn:
                    rows = self._attempt(photo)
            except WorkerError as fault:
                self._bench.recover(fault)
                raise
            finally:
                self._reporter.finished(any(row.status == FAILED for row in rows))
        return [
            dataclasses.replace(
                row,
                source_uri=photo.source_uri,
                manifest_row=photo.manifest_row,
                error=row.error and storable(self._run.redact(row.error)),
            )
            for row in rows
        ]

    def _attempt(self, photo: PhotoRow) -> list[Row]:
        try:
            return self._evaluate(photo)
        except PhotoError as error:
            status = status_of(error, photo.source_uri, photo.scanned)
            return [Row(status=status, error_kind=error.kind, error=error.message)]

    def _evaluate(self, photo: PhotoRow) -> list[Row]:
        data = self._fetch(photo.source_location)
        mask = self._fetch(photo.mask_location, mask=True) if photo.mask_location else None
        if is_marked(data):
            message = "dctshield wrote this file; an evaluation starts from the original"
            raise PhotoError("already_protected", message)
        prompts = (text for name, text in photo.extra.items() if name.strip().lower() == "prompt")
        prompt, bench = next(prompts, ""), self._bench.get(self._load)
        path = f"{FINISHED}/{self._key(bench, data, mask, prompt)}.parquet"
        if stored := self._output.read(path):
            return parquet.read_results(stored)
        settings = self._protocol.settings
        if self._protocol.square:  # It is cut out first, and shrunk afterwards.
            settings = dataclasses.replace(settings, max_side=None)
        name = locations.name_of(photo.source_uri)
        with (
            self._runtime.decoded(data, mask, settings, self._run.options.decode_timeout) as pixels,
            self._reporter.solving(name) as stepped,
        ):
            rows = bench.evaluate(
                pixels, prompt, lambda what, *steps: stepped(*steps, f"{what}, {name}")
            )
        if all(row.status != FAILED for row in rows):
            self._output.write(path, parquet.results_file(rows, features=True))
        return rows

    def _key(self, bench: Bench, data: bytes, mask: bytes | None, prompt: str) -> str:
        """Names all that decides a photo's rows, down to the metrics that could be loaded."""
        target = self._protocol.options.target
        files = (data, mask or b"", self._fetch(target) if target else b"")
        decisive = [
            [sha256(file) for file in files],
            prompt,
            self._protocol.describe(),
            sorted(bench.metrics.missing),
            metadata.version("dctshield"),
        ]
        return sha256(json.dumps(decisive, sort_keys=True).encode())[:32]

    def _fetch(self, location: str, *, mask: bool = False) -> bytes:
        try:
            return self._run.source_store.read(location, self._protocol.settings.max_bytes)
        except StorageError as error:
            raise unread(error, mask=mask) from None

    def _load(self) -> Bench:
        with self._reporter.loading():
            from dctshield.devices import describe
            from dctshield.evaluation.bench import Bench

            _quiet_libraries()
            bench = Bench(self._protocol, self._run.source_store.read)
        self._reporter.expect(describe(bench.device))
        return bench


def _quiet_libraries() -> None:
    """Their bars and advice would break up the line of progress."""
    import diffusers
    import transformers

    for library in (diffusers, transformers):
        library.utils.logging.set_verbosity_error()
        library.utils.logging.disable_progress_bar()
