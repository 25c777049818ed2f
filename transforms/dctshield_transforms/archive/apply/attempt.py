"""One photo's way through a worker: ask `decide`, do what it says, and ask again."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from dctshield import PhotoError, Protected
from dctshield.photos import MAX_SIDECAR_BYTES, Photo, is_hdr_avif
from dctshield.photos.marker import with_new_metadata, with_verdict
from dctshield.photos.writing import with_policy
from dctshield.renditions import Rendition
from dctshield_transforms.archive.apply import files
from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.failures import TRANSIENT
from dctshield_transforms.archive.model.records import Failure, Record
from dctshield_transforms.archive.model.rows import MAIN, File, ResultRow, now
from dctshield_transforms.archive.model.task import (
    REMOVED,
    Cause,
    Decision,
    Place,
    Rest,
    Solve,
    Step,
    Task,
    loose_ends,
)
from dctshield_transforms.archive.plan import identity, outcome, versions
from dctshield_transforms.archive.plan.context import Context
from dctshield_transforms.archive.plan.decide import decide
from dctshield_transforms.archive.state import earlier_formats, run_files
from dctshield_transforms.archive.state.ledger import Ledger
from dctshield_transforms.archive.state.pictures import Pictures
from dctshield_transforms.archive.state.takedowns import aliases_in
from dctshield_transforms.manifests import status_of
from dctshield_transforms.runtime.faults import SAMPLE_SOURCES, Sources, check_writable, fatal
from dctshield_transforms.runtime.process import Runtime
from dctshield_transforms.runtime.progress import Reporter
from dctshield_transforms.runtime.protector import Protector
from dctshield_transforms.storage import StorageError, sha256

#: A task's results rows and loose ends.
Outcome = tuple[list[ResultRow], list[Any]]

_locks: weakref.WeakValueDictionary[tuple[str, str], threading.Lock] = weakref.WeakValueDictionary()
_making_a_lock = threading.Lock()


class Worker:
    """A run and the parts of the runtime that serve it. Workers in one process share those."""

    def __init__(self, runtime: Runtime, context: Context) -> None:
        run, sample = context.run, context.census.sample_sources
        self.context, self.takedowns, self.downloads = context, context.takedowns, runtime.downloads
        self.sources = runtime.once(
            (Sources, run.id), lambda: Sources(run.source_store, run.settings.max_bytes, sample)
        )
        beat = functools.partial(run_files.heartbeat, context.output, run)
        self.reporter = runtime.once(
            (Reporter, run.id),
            lambda: Reporter(run.progress_folder, (run_files.HEARTBEAT_SECONDS, beat)),
        )
        self.protector = Protector(
            runtime,
            run.settings,
            run.source_store,
            shield=run.shield,
            decode_timeout=run.options.decode_timeout,
            reporter=self.reporter,
        )


def attempt(task: Task, worker: Worker) -> Outcome:
    """Do the task's work. Raises only for a fault that would hit every photo."""
    failed = False
    worker.reporter.started()
    try:
        with fatal("cannot keep the state of the run"), contextlib.ExitStack() as held:
            held.enter_context(worker.downloads.hold(task.source.source_bytes or 0))
            rows, ends = _Attempt(task, worker, held).outcome()
        failed = rows[0].status == "failed"
        return rows, ends
    finally:
        worker.reporter.finished(failed)


class _Attempt:
    """Each step adds what it has learnt to the task. The bytes and the pixels stay here."""

    def __init__(self, task: Task, worker: Worker, held: contextlib.ExitStack) -> None:
        self._task, self._worker, self._held = task, worker, held
        self._context, self._output = worker.context, worker.context.output
        self._run, self._pictures = worker.context.run, Pictures(worker.context.output)
        self._inputs: dict[str, bytes] = {}
        self._photo: Photo | None = None
        self._solved: dict[str, bytes] = {}
        self._ends: list[Any] = []

    def outcome(self) -> Outcome:
        decision = self._decide()
        too_late = self._run.out_of_time
        while not (too_late or isinstance(action := decision.action, Rest)):
            try:
                self._carry_out(action)
            except PhotoError as error:
                self._update(error=self._task.error or self._failure(error))
            self._identify()
            decision = self._decide()
        self._record_failure(decision)
        return list(decision.rows), [*self._ends, *loose_ends(self._task, decision)]

    def _carry_out(self, action: Step | Solve | Place) -> None:
        if isinstance(action, Step):
            return self._fetch() if action == Step.FETCH else self._decode()
        return self._solve(action.rendition) if isinstance(action, Solve) else self._place(action)

    def _decide(self) -> Decision:
        """Takedowns are reloaded before and after a file is written, since one may come any time.

        `prune` stores a takedown before it reads the ledger, so one of the two sees the other.
        """
        known = self._worker.takedowns
        decision = decide(self._task, self._context.rules._replace(barred=known.barred))
        if isinstance(decision.action, Place) or self._task.placed:
            self._worker.takedowns = latest = known.updated()
            if latest is not known:
                return decide(self._task, self._context.rules._replace(barred=latest.barred))
        return decision

    def _fetch(self) -> None:
        task = self._task
        if not (task.failure or task.error):
            self._refuse_others_files()
        try:
            data, entry = self._worker.sources.fetch(task.locations["source"])
        except StorageError as error:
            self._worker.sources.check(after=SAMPLE_SOURCES)
            failure = versions.unreachable(error, "source")
            return self._update(error=task.error or failure, unreadable=failure)
        self._took("source", data, entry.version, source_bytes=len(data), aliases=aliases_in(data))
        limits = {"mask": self._run.settings.max_bytes, "sidecar": MAX_SIDECAR_BYTES}
        for role in () if task.failure or task.error else limits.keys() & task.locations:
            try:
                data, entry = self._run.source_store.fetch(task.locations[role], limits[role])
            except StorageError as error:
                return self._update(error=versions.unreachable(error, role))
            self._took(role, data, entry.version)
        return None

    def _decode(self) -> None:
        """After a failure the source is decoded alone, only to learn which picture it shows."""
        task, source = self._task, self._inputs["source"]
        extras = {} if task.failure or task.error else self._inputs
        mask, sidecar = extras.get("mask"), extras.get("sidecar")
        try:
            decoded = self._worker.protector.decoded(
                source, mask, task.settings.preset, sidecar=sidecar
            )
            self._photo = photo = self._held.enter_context(decoded)
        except PhotoError as error:
            if mask is None and sidecar is None:
                self._update(unreadable=self._failure(error))
            raise
        assert photo.fingerprint
        picture, rendering = photo.fingerprint
        self._learn(picture_sha256=picture, rendering_sha256=rendering)
        # Copies of a picture wait for each other, so that only the first is solved.
        with _making_a_lock:
            lock = _locks.setdefault((self._run.id, picture), threading.Lock())
        self._held.enter_context(lock)
        self._update(lookalikes=[*self._pictures.records(picture), *task.lookalikes])
        self._recognise_without_fingerprint(photo)
        for record in (*self._task.records, *self._task.lookalikes):
            # Schema 2, which has no `metadata_version`, got the colours of such a source wrong.
            if not record.settings.metadata_version and is_hdr_avif(source):
                self._lose(record)
        takedowns = self._worker.takedowns
        if self._task.source in takedowns.barred and takedowns.without_picture():
            takedowns.learn([self._task.source])

    def _solve(self, rendition: str) -> None:
        task, photo, protector = self._task, self._photo, self._worker.protector
        assert photo
        asked = Rendition.parse(rendition) if rendition != MAIN else None
        solved: Record | Failure
        try:
            result = protector.solve_file(photo, asked, task.settings.preset, task.name)
        except PhotoError as error:
            if error.kind in TRANSIENT:
                raise
            solved = self._failure(error)
        else:
            self._solved[rendition] = result.data
            file = self._file_of(result)._replace(rendition=rendition, side=asked and asked.side)
            solved = Record("", source=task.source, settings=task.settings, files=(file,))
        self._update(solved={**task.solved, rendition: solved})

    def _place(self, action: Place) -> None:
        task, parts, contents = self._task, dict(action.parts), {}
        with self._faults_of_files(parts[MAIN]):
            for rendition, origin in action.origins.items():
                part, is_new = parts[rendition], origin is task.solved.get(rendition)
                found = self._solved if is_new else files.read(self._output, origin)
                if data := found.get(rendition):
                    contents[rendition] = data = self._reworked(part, data, is_new)
                    source = part.source._replace(aliases=(*part.source.aliases, *aliases_in(data)))
                    parts[rendition] = files.with_digests(part._replace(source=source), contents)
                # Nobody needs to keep weak files, so the record of one may outlive it.
                elif part.is_published or not task.record or origin != task.record.part(rendition):
                    self._lose(origin)
            if self._task.lost != task.lost:
                return
            record, removed = files.place(
                self._output,
                outcome.labelled(task, action.origins, parts, self._context.rules),
                contents,
                task.records,
                self._run.id,
                listed=self._listed(action),
                pictures=self._pictures,
            )
        self._ends += [REMOVED] * removed
        others = [earlier for earlier in task.records if earlier.key != record.key]
        self._update(records=[record, *others], placed=True, unproven=False)

    def _listed(self, action: Place) -> set[str] | None:
        """The locations that have a file. An origin under the name may be newer than planning."""
        task = self._task
        if task.found is None:
            return None
        here = (origin for origin in action.origins.values() if origin.name == task.name)
        uris = {uri for origin in here for path in origin.paths for uri in self._output.uris(path)}
        return uris.union(found.entry.uri for found in task.found)

    def _reworked(self, part: Record, data: bytes, is_solved: bool) -> bytes:
        """A file's bytes with the metadata and the verdict that its new record says."""
        photo, policy, file = self._photo, part.settings.metadata or "all", part.files[0]
        is_new = is_solved and not file.copied
        judged = data if is_new else with_verdict(data, file.status == "weak")
        if photo and not is_new:
            size = file.width or 0, file.height or 0
            metadata = (
                photo.metadata if size == photo.size else photo.metadata.resized(photo.size, size)
            )
            judged = with_new_metadata(judged, dataclasses.replace(photo, metadata=metadata))
        needs_filter = policy != self._run.settings.metadata if photo else judged != data
        return with_policy(judged, policy) if needs_filter else judged

    def _identify(self) -> None:
        is_gone = functools.partial(versions.is_gone, self._run.source_store)
        self._task, other = identity.checked(self._task, self._context.name_of, is_gone)
        if other:
            self._ends += loose_ends(other, decide(other, self._context.rules))

    def _record_failure(self, decision: Decision) -> None:
        """A failure that concerns no file is stored at once, so that a crash does not repeat it."""
        for cause, before, after in decision.amendments:
            same = before is None or (after is not None and before.key == after.key)
            if cause == Cause.NOTE and after and not after.files and same:
                stamp = now(after=before and before.recorded_at)
                Ledger(self._output).add(after._replace(recorded_at=stamp))

    def _refuse_others_files(self) -> None:
        """Find out before the solve if a file that is not ours is in the way."""
        recorded = {file.output_uri for record in self._task.records for file in record.files}
        for uri in (f.entry.uri for f in self._task.found or () if not f.is_old_copy):
            if os.path.realpath(uri) == os.path.realpath(self._task.locations["source"]):
                raise PhotoError("inside_output", f"{uri} is the source itself")
            if uri not in recorded:
                with self._faults_of_files(None):
                    files.refuse_if_foreign(uri, self._output.store.read_if_there(uri), ())

    def _recognise_without_fingerprint(self, photo: Photo) -> None:
        """Give a record of schema 1 its fingerprint, if its file was made from this picture."""
        own, source = self._task.record, self._task.source
        if not (own and own.file) or own.source.rendering_sha256 or own.has_bytes_of(source):
            return
        with self._faults_of_files(own):
            contents = files.read(self._output, own)
        if MAIN in contents and earlier_formats.was_made_from(
            photo, contents[MAIN], own.file.psnr or 0
        ):
            known = own.source._replace(
                picture_sha256=source.picture_sha256,
                rendering_sha256=source.rendering_sha256,
                aliases=(own.shown or "",),
            )
            self._update(records=[own._replace(source=known), *self._task.records[1:]])

    @contextlib.contextmanager
    def _faults_of_files(self, record: Record | None) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            folder = names.WEAK if record and not record.is_published else names.IMAGES
            check_writable(self._output.store, self._output.uri(folder), error)
            raise PhotoError("unwritable", str(error)) from None

    def _file_of(self, result: Protected) -> File:
        figures = {c: getattr(result, c) for c in File._fields if hasattr(result, c)}
        figures |= {"format": None, "device": result.device or None}
        return File(
            "weak" if result.weak else "protected",
            names.path_of(self._task.name, result.format),
            computed_in=self._run.id,
            **figures,
        )

    def _failure(self, error: PhotoError) -> Failure:
        status = status_of(error, self._task.source.source_uri, self._task.scanned)
        return Failure(status, error.kind, self._run.redact(error.message))

    def _took(self, role: str, data: bytes, version: str | None, **more: Any) -> None:
        self._inputs[role] = data
        self._learn(**{f"{role}_version": version, f"{role}_sha256": sha256(data)}, **more)

    def _lose(self, record: Record) -> None:
        self._update(lost=self._task.lost | {(record.name, f.output_sha256) for f in record.files})

    def _learn(self, **columns: Any) -> None:
        self._update(source=self._task.source._replace(**columns))

    def _update(self, **fields: Any) -> None:
        self._task = self._task._replace(**fields)
