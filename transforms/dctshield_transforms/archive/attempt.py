"""One photo's way through a worker. It fetches, decodes and solves only as far as it must."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from dctshield import PhotoError, Protected
from dctshield.photos import Photo
from dctshield.photos.marker import with_new_metadata
from dctshield_transforms.archive import changes, faults, names, pictures, schema_1
from dctshield_transforms.archive.planning import decisions, settling
from dctshield_transforms.archive.planning.decisions import Decision, Need, decide, same_picture
from dctshield_transforms.archive.planning.tasks import Task
from dctshield_transforms.archive.publishing import Publisher
from dctshield_transforms.archive.records import Failure, File, Record
from dctshield_transforms.archive.rows import REWORKED, ResultRow
from dctshield_transforms.archive.takedowns import SKIPPED
from dctshield_transforms.archive.worker import Worker
from dctshield_transforms.manifests import status_of
from dctshield_transforms.runtime.fetching import unread
from dctshield_transforms.storage import StorageError, sha256

_STAYS = "; the published file stays"
_MASK_COLUMNS = ("mask_uri", "mask_version", "mask_sha256")


def attempt(task: Task, worker: Worker) -> list[ResultRow]:
    """The task's results rows. Raises only for a fault that would hit every photo."""
    row = None
    worker.reporter.started()
    try:
        with faults.fatal("cannot keep the state of the run"):
            row = _Attempt(task, worker).outcome()
    finally:
        worker.reporter.finished(row is not None and row.status == "failed")
    return task.results(row)


class _Attempt:
    def __init__(self, task: Task, worker: Worker) -> None:
        self._planned = task
        #: Its source gains digests as more of it is read.
        self._task = task
        self._worker, self._context, self._run = worker, worker.context, worker.context.run
        self._publisher = Publisher(task, worker)
        self._earlier = task.earlier.record
        #: Columns of the results row that the record does not hold.
        self._columns: dict[str, Any] = {}

    def outcome(self) -> ResultRow:
        if done := self._publisher.finished():
            return self._row(done)
        if self._run.out_of_time:
            return self._task.row()
        try:
            with self._worker.downloads.hold(self._task.source.source_bytes or 0):
                return self._row(self._least_work())
        except PhotoError as error:
            return self._failed(error)

    def _least_work(self) -> Record:
        self._publisher.refuse_to_replace_others_files()
        if not self._task.needs_solve and (record := self._reused([self._earlier])):
            return record
        data, mask = self._fetch()
        if record := self._reused([self._earlier]):
            return record
        with self._worker.protector.decoded(data, mask, self._task.making.preset) as photo:
            assert photo.fingerprint
            picture, rendering = photo.fingerprint
            self._learn(picture_sha256=picture, rendering_sha256=rendering)
            with pictures.lock_of(self._run.id, picture):
                return self._from_picture(photo, picture)

    def _from_picture(self, photo: Photo, picture: str) -> Record:
        self._recognise_without_fingerprint(photo)
        self._publisher.refuse_to_take_anothers_name(self._task.source)
        if record := self._taken_down() or self._reused([self._earlier], photo):
            return record
        others = [*self._task.lookalikes, *self._publisher.pictures.records(picture)]
        if record := self._kept_like(others, photo):
            return record
        if record := self._reused((other._replace(failure=None) for other in others), photo):
            return record
        task = self._task
        try:
            result = photo.earlier or self._worker.protector.solve(
                photo, task.making.preset, task.name
            )
        except PhotoError as error:
            failure = Failure("failed", error.kind, self._run.redact(error.message) + _STAYS)
            if error.kind not in faults.TRANSIENT and (record := self._kept(photo, failure)):
                return record
            raise
        return self._taken_down() or self._solved(photo, result)

    def _fetch(self) -> tuple[bytes, bytes | None]:
        store, limit = self._run.source_store, self._run.settings.max_bytes
        try:
            data, entry = store.fetch(self._task.location, limit)
        except StorageError as error:
            if error.kind != "too_large":
                self._worker.probes.read_failed(error)
            raise unread(error) from None
        self._worker.probes.was_read()
        self._learn(
            source_version=entry.version, source_bytes=len(data), source_sha256=sha256(data)
        )
        if not self._task.mask_location:
            return data, None
        try:
            mask, entry = store.fetch(self._task.mask_location, limit)
        except StorageError as error:
            raise unread(error, mask=True) from None
        self._learn(mask_version=entry.version, mask_sha256=sha256(mask))
        return data, mask

    def _learn(self, **columns: str | int | None) -> None:
        self._task = self._task._replace(source=self._task.source._replace(**columns))  # type: ignore[arg-type]

    def _recognise_without_fingerprint(self, photo: Photo) -> None:
        earlier = self._earlier
        if not (earlier and earlier.file) or earlier.source.rendering_sha256:
            return
        data = (
            None if same_picture(self._task.source, earlier) else self._publisher.file_of(earlier)
        )
        if data and schema_1.was_made_from(photo, data, earlier.file.psnr):
            source = earlier.source._replace(rendering_sha256=self._task.source.rendering_sha256)
            self._earlier = earlier._replace(source=source)
            self._publisher.recognise(self._earlier)

    def _taken_down(self) -> Record | None:
        """Asked before and after a solve, since a takedown may come at any time."""
        takedowns, source = self._worker.takedowns(), self._task.source
        if not takedowns.holds(self._task.name, source):
            return None
        alike = (t for t in takedowns.without_picture() if t.source_sha256 == source.source_sha256)
        takedowns.learn(dict.fromkeys(alike, source.picture_sha256 or ""))
        return self._publisher.publish(self._record(failure=SKIPPED), None)

    def _reused(self, known: Iterable[Record | None], photo: Photo | None = None) -> Record | None:
        """Publish the first of these records' files that will do, with no solve."""
        most = Need.METADATA if photo else Need.RECORD
        for record in known:
            if not (record and record.file) or self._decide(record, True).need > most:
                continue
            data = self._publisher.file_of(record)
            decision = self._decide(record, data is not None)
            if decision.need > most:
                continue
            if record is self._earlier:
                return self._republished(record, data, decision, photo)
            if photo and data:
                kept = self._kept_from_weak(photo, record.file) if decision.weak else None
                return kept or self._republished(record, data, decision, photo)
        return None

    def _decide(self, record: Record, whole: bool) -> Decision:
        return decide(self._task, record, whole, self._context)

    def _republished(
        self, known: Record, data: bytes | None, decision: Decision, photo: Photo | None
    ) -> Record:
        assert known.file
        self._publisher.refuse_to_take_anothers_name(self._task.source)
        change, file = changes.between(known.making, self._task.making), known.file
        adopted = list(change.floors) if decision.weak == change.is_weak(file) else []
        if photo:
            adopted.append("metadata")
            if data:
                data = with_new_metadata(data, photo)
                file = file._replace(output_bytes=len(data), output_sha256=sha256(data))
        file = file._replace(status="weak" if decision.weak else "protected")
        if file.status != known.file.status:
            reason: str | None = "floor"
        elif file.output_sha256 != known.file.output_sha256:
            reason = "metadata"
        else:
            reason = "renamed" if self._earlier and self._earlier.name != self._task.name else None
        source = known.source._replace(
            **{column: value for column, value in self._task.source._asdict().items() if value}
        )
        if not decisions.same_mask(self._task.source, known):  # The file is still the old mask's.
            source = source._replace(
                **{column: getattr(known.source, column) for column in _MASK_COLUMNS}
            )
        record = self._record(file=file, failure=decision.failure)._replace(
            source=source, making=change.adopting(adopted), reason=reason or "refreshed"
        )
        self._columns["outdated"] = decision.outdated and not decision.failure
        return self._publisher.publish(record, data, known)

    def _solved(self, photo: Photo, result: Protected) -> Record:
        figures = {c: getattr(result, c) for c in File._fields if hasattr(result, c)}
        figures["device"] = result.device or None
        file = File(
            status="weak" if result.weak else "protected",
            output_path=names.path_of(self._task.name, result.format),
            output_bytes=len(result.data),
            output_sha256=sha256(result.data),
            computed_in=self._run.id,
            **figures,
        )
        if result.weak and (record := self._kept_from_weak(photo, file)):
            self._columns |= {"steps": file.steps, "seconds": file.seconds, "device": file.device}
            return record
        return self._publisher.publish(self._record(file=file), result.data)

    def _kept_from_weak(self, photo: Photo, weak: File) -> Record | None:
        message = f"the new attempt is weak, at latent_ratio {weak.latent_ratio:.3f}"
        return self._kept(photo, Failure("weak", "weak", message + _STAYS))

    def _kept_like(self, others: Iterable[Record], photo: Photo) -> Record | None:
        """Spare a solve that has just been of no use to a copy of this photo."""
        for other in () if self._run.options.retry_failed else others:
            tried = other.failure and other.failure.attempt_hash == self._planned.solve_hash
            if other.failure and tried and same_picture(self._task.source, other):
                return self._kept(photo, other.failure)
        return None

    def _kept(self, photo: Photo, failure: Failure) -> Record | None:
        """Leave the published file in place after a solve that gave no better one, if it may."""
        earlier = self._earlier
        if not (earlier and earlier.is_published and same_picture(self._task.source, earlier)):
            return None
        data, decision = self._publisher.file_of(earlier), self._decide(earlier, True)
        if not data or (decision.weak and failure.status == "weak"):
            return None
        failure = failure._replace(attempt_hash=self._planned.solve_hash, attempts=1)
        record = self._republished(
            earlier, data, Decision(Need.METADATA, "", failure=failure), photo
        )
        return record._replace(reason=self._task.reason)

    def _failed(self, error: PhotoError) -> ResultRow:
        failure, earlier, source = self._failure(error), self._earlier, self._task.source
        changed = bool(earlier and earlier.file and not same_picture(source, earlier))
        if error.kind in faults.TRANSIENT:
            # A picture that is known to be stale does not stay public through the long pauses.
            if not (failure.retry_after and changed and source.rendering_sha256):
                return self._task.row(failure)
        elif earlier and earlier.file and (not changed or self._is_a_limits_fault(error, earlier)):
            # A mistake in the options or a broken mask must not unpublish a photo.
            kept = earlier._replace(failure=failure, reason=self._task.reason, effect=None)
            return self._row(self._publisher.record(kept))
        try:
            self._publisher.refuse_to_replace_others_files()
            self._publisher.refuse_to_take_anothers_name(source)
            return self._row(self._publisher.publish(self._record(failure=failure), None))
        except PhotoError as obstacle:
            return self._task.row(self._failure(obstacle))

    def _is_a_limits_fault(self, error: PhotoError, earlier: Record) -> bool:
        """Whether a source that may be unchanged could not be looked at, for a limit's sake."""
        lowered = error.kind == "too_large" and self._task.making.limits != earlier.making.limits
        return lowered or error.kind == "decoder_timeout"

    def _failure(self, error: PhotoError) -> Failure:
        task, last = self._planned, self._earlier and self._earlier.failure
        again = last.attempts if last and last.attempt_hash == task.attempt_hash else 0
        attempts = (again or 0) + 1
        return Failure(
            status=status_of(error, task.source.source_uri, task.scanned),
            error_kind=error.kind,
            error=self._run.redact(error.message),
            attempt_hash=task.attempt_hash,
            attempts=attempts,
            retry_after=decisions.retry_after(attempts) if error.kind in faults.TRANSIENT else None,
        )

    def _record(self, file: File | None = None, failure: Failure | None = None) -> Record:
        task = self._task
        return Record(task.name, task.listing, task.source, task.making, file, failure, task.reason)

    def _row(self, record: Record) -> ResultRow:
        row = settling.repeated(self._task, record)._replace(**self._columns)
        if not row.output_path or row.reason in REWORKED or row.computed_in == self._run.id:
            return row
        status = "unchanged" if row.status == "protected" else row.status
        return row._replace(status=status, reason="refreshed")
