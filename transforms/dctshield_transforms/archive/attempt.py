"""One photo's way through a worker: fetch, reuse or protect, store, record.

A file is written before the stale ones are deleted, and both before the record. Whenever the
process dies, the next run finds either a record whose file is in place, or work still to do.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator

from dctshield import PhotoError, Protected
from dctshield.photos import is_marked
from dctshield_transforms.archive import faults, names
from dctshield_transforms.archive.ledger import Ledger
from dctshield_transforms.archive.output import IMAGES, WEAK
from dctshield_transforms.archive.planning.decisions import Task, is_outdated, same_settings
from dctshield_transforms.archive.rows import ResultRow, now
from dctshield_transforms.archive.worker import Worker
from dctshield_transforms.manifests import has_photo_suffix
from dctshield_transforms.runtime.fetching import unread
from dctshield_transforms.storage import StorageError


def attempt(task: Task, worker: Worker) -> Task:
    """The task with its final row. Raises only for a fault that would hit every photo."""
    row = task.row
    worker.reporter.started()
    try:
        row = _Attempt(task, worker).outcome()
    except StorageError as error:
        raise faults.RunError(f"cannot keep the state of the run: {error}") from None
    finally:
        worker.reporter.finished(row.status == "failed")
    return task.with_row(row)


class _Attempt:
    def __init__(self, task: Task, worker: Worker) -> None:
        self._task, self._worker = task, worker
        self._run, self._output = worker.context.run, worker.context.output
        self._ledger = Ledger(self._output)
        self._row, self._earlier = task.row, task.earlier or ResultRow()
        # The same in a retried bundle and in an overlapping run, and never after a later record.
        row = task.row
        self._work = (
            f"{row.source_uri} {row.source_version} {row.mask_version} {row.recipe_hash} "
            f"{row.target_sha256} {row.limits} {self._earlier.recorded_at}"
        )

    def outcome(self) -> ResultRow:
        if done := self._ledger.recorded(self._row, self._work):
            ours = done.computed_in == self._run.id
            return done if ours else self._row.repeating(done)._replace(reason="refreshed")
        if self._run.out_of_time:
            return self._row
        try:
            with self._worker.downloads.hold(self._row.source_bytes or 0):
                return self._fetch_and_protect()
        except PhotoError as error:
            return self._failed(error)

    def _fetch_and_protect(self) -> ResultRow:
        data, mask = self._fetch()
        self._refuse_to_replace_others_files()
        for known in (self._earlier, *self._task.twins):
            if known.source_sha256 == self._row.source_sha256 and (row := self._reused(known)):
                return row
        self._refuse_to_take_another_sources_name()
        result = self._worker.protector.protect(data, mask, self._row.preset, self._row.name or "")
        return self._published(result)

    def _fetch(self) -> tuple[bytes, bytes | None]:
        store, limit = self._run.source_store, self._run.settings.max_bytes
        try:
            data, entry = store.fetch(self._task.source, limit)
        except StorageError as error:
            if error.kind != "too_large":
                self._worker.probes.read_failed(error)
            raise unread(error) from None
        self._worker.probes.was_read()
        self._row = self._row._replace(
            source_version=entry.version, source_bytes=len(data), source_sha256=_sha256(data)
        )
        if not self._task.mask:
            return data, None
        try:
            mask, entry = store.fetch(self._task.mask, limit)
        except StorageError as error:
            raise unread(error, mask=True) from None
        self._row = self._row._replace(mask_version=entry.version, mask_sha256=_sha256(mask))
        return data, mask

    def _refuse_to_replace_others_files(self) -> None:
        for path in self._task.files:
            uri = self._output.uri(path)
            if os.path.realpath(uri) == os.path.realpath(self._task.source):
                raise PhotoError("inside_output", f"{uri} is the source itself")
            if uri != self._earlier.output_uri:
                data = self._read_output(uri)
                if data and not is_marked(data) and _sha256(data) != self._earlier.output_sha256:
                    message = f"{uri} is in the way, and dctshield did not write it; move it"
                    raise PhotoError("output_exists", message)

    def _refuse_to_take_another_sources_name(self) -> None:
        other = self._earlier.source_uri
        if not (self._earlier.output_path and other and other != self._row.source_uri):
            return
        with contextlib.suppress(StorageError):
            if self._earlier.source_sha256 != self._row.source_sha256:
                self._run.source_store.file_info(other)
                message = f"{other} has this output name already; use one --source-root for both"
                raise PhotoError("name_taken", message)

    def _reused(self, known: ResultRow) -> ResultRow | None:
        """The row of a photo whose bytes were protected before, if that file is still whole."""
        row = self._row
        if known.error_kind == faults.TAKEN_DOWN:
            return row.skipped_like(known)
        if not (known.output_path and known.output_uri and same_settings(row, known)):
            return None
        outdated = is_outdated(row, known)
        if known.mask_sha256 != row.mask_sha256 or (outdated and self._run.options.reprotect):
            return None
        kind = "png" if known.output_path.lower().endswith(".png") else "jpeg"
        path = self._path(known.status == "weak", kind)
        for uri in dict.fromkeys([self._output.uri(known.output_path), known.output_uri]):
            data = self._read_output(uri)
            if data and _sha256(data) == known.output_sha256:
                if uri != self._output.uri(path):
                    self._write(path, data, kind)
                kept = self._settled(row.repeating(known)._replace(status=known.status), path)
                return row.repeating(kept)._replace(reason="refreshed", outdated=outdated)
        return None

    def _published(self, result: Protected) -> ResultRow:
        path = self._path(result.weak, result.format)
        self._write(path, result.data, result.format)
        figures = ("width", "height", "steps", "latent_ratio", "psnr", "ssim", "seconds", "copied")
        row = self._row._replace(
            status="weak" if result.weak else "protected",
            output_bytes=len(result.data),
            output_sha256=_sha256(result.data),
            device=result.device or None,
            computed_in=self._run.id,
            **{figure: getattr(result, figure) for figure in figures},
        )
        return self._settled(row, path)

    def _failed(self, error: PhotoError) -> ResultRow:
        row, earlier = self._row.failed(error.kind, self._run.redact(error.message)), self._earlier
        unknown = self._task.scanned and not has_photo_suffix(row.source_uri or "")
        if error.kind == "not_an_image" and unknown:
            row = row._replace(status="skipped")
        if row.source_sha256:
            same_source = row.source_sha256 == earlier.source_sha256
        else:
            same_source = row.source_version == earlier.source_version
        # A mistake in the settings or a broken mask must not unpublish a photo that is protected.
        if error.kind in faults.PASSING or (earlier.output_path and same_source):
            return row
        try:
            self._refuse_to_replace_others_files()
            self._refuse_to_take_another_sources_name()
            return self._settled(row._replace(computed_in=self._run.id), None)
        except PhotoError as obstacle:
            return row.failed(obstacle.kind, obstacle.message)

    def _settled(self, row: ResultRow, path: str | None) -> ResultRow:
        """Leave `path` as this photo's only file, and record the row."""
        for stale in {*self._task.files, self._earlier.output_path} - {path}:
            if stale:
                with self._writing(stale):
                    self._output.delete(stale)
        version = uri = None
        if path:
            uri = self._output.uri(path)
            with self._writing(path):
                entry = self._output.store.file_info(uri)
            # If another run has replaced the file meanwhile, the next one will look at it.
            version = entry.version if entry.size == row.output_bytes else None
        row = row._replace(
            output_uri=uri,
            output_path=path,
            output_version=version,
            recorded_at=now(after=self._earlier.recorded_at),
        )
        self._ledger.record(row, self._work)
        return row

    def _path(self, weak: bool, kind: str) -> str:
        return f"{WEAK if weak else IMAGES}/{names.path_of(self._row.name or '', kind)}"

    def _read_output(self, uri: str) -> bytes | None:
        try:
            return self._output.store.read(uri)
        except StorageError as error:
            if error.kind == "missing" or not self._output.path_of(uri):
                return None
            raise PhotoError("unwritable", str(error)) from None

    def _write(self, path: str, data: bytes, kind: str) -> None:
        with self._writing(path):
            self._output.write(path, data, f"image/{kind}")

    @contextlib.contextmanager
    def _writing(self, path: str) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            self._worker.probes.write_failed(error, path)
            raise PhotoError("unwritable", str(error)) from None


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
