"""The one thread that owns the device. It serves the photos that are waiting, the oldest first."""

from __future__ import annotations

import bisect
import itertools
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from dctshield import devices
from dctshield.errors import WorkerError
from dctshield.solver.loop import accumulate, batches
from dctshield.solver.memory import PassMemory, out_of_memory
from dctshield.solver.models import Models
from dctshield.solver.rounds import Round
from dctshield.solver.search import Pass, Search

log = logging.getLogger(__name__)
T = TypeVar("T")
#: Gets the steps done and the steps planned.
Progress = Callable[[int, int], None]

_IDLE_SECONDS = 0.5
#: Views of this many pixels in all keep a device busy. More photos at a time would gain nothing,
#: and would finish together in a wave.
_BUSY_PIXELS = {"cpu": 128**2, "mps": 512**2, "cuda": 512**2}

_solvers: weakref.WeakSet[Solver] = weakref.WeakSet()


def _after_fork() -> None:
    for solver in _solvers:
        solver.after_fork()


os.register_at_fork(after_in_child=_after_fork)


@dataclass(eq=False)
class Call:
    """A function to run on the device. Lower `place`s are served first."""

    place: int
    function: Callable[[], Any]
    future: Future[Any] = field(default_factory=Future)


@dataclass(eq=False)
class Job:
    """A round of steps for one photo. Lower `place`s are served first."""

    place: int
    search: Search
    schedule: Round
    progress: Progress | None
    future: Future[None] = field(default_factory=Future)


class Solver:
    """Alternates between one call and one step of the photos whose round has begun.

    Small photos are stepped together, up to `batch_size` of them. If a `batch_size` is given, so
    are large ones.
    """

    _thread: threading.Thread | None

    def __init__(self, models: Models, batch_size: int | None) -> None:
        self.models, self.device = models, models.device
        cost = max(encoder.bytes_per_pixel for encoder in models.encoders)
        self.memory = PassMemory(self.device, cost)
        fitting = int(self.memory.bytes // (512**2 * cost)) + 1
        self.batch_size = batch_size or (4 if self.device.type == "cpu" else min(16, fitting))
        self._busy_pixels = float("inf") if batch_size else _BUSY_PIXELS[self.device.type]
        self.places = itertools.count()
        self.stopped: WorkerError | None = None
        self._room = 0.3 * devices.free_memory(self.device)
        self._reset()
        _solvers.add(self)

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` on the device between two steps, again with smaller passes if it must."""
        self.submit(call := Call(next(self.places), function))
        found: T = call.future.result()
        return found

    def submit(self, work: Call | Job) -> None:
        """Queue work. The solver drops it if its future is cancelled."""
        with self._changed:
            if self.stopped:
                raise WorkerError(str(self.stopped))
            queue: list[Any] = self._calls if isinstance(work, Call) else self._waiting
            bisect.insort(queue, work, key=lambda queued: queued.place)
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="dctshield-solver")
                self._thread.start()

    def reserve(self, size: int, timeout: float | None) -> None:
        """Wait until a photo of `size` bytes fits on the device beside others. One always fits."""
        with self._changed:
            if not self._changed.wait_for(
                lambda: self.stopped or not self._held or self._held + size <= self._room, timeout
            ):
                raise TimeoutError
            self._held += size

    def release(self, size: int) -> None:
        """Give back what `reserve` took."""
        with self._changed:
            self._held -= size
            self.memory.restore()
            self._changed.notify_all()

    def close(self) -> None:
        """Fail every photo in flight, and all later ones."""
        with self._changed:
            self.stopped = self.stopped or WorkerError("the solver was closed")
            self._changed.notify_all()

    def after_fork(self) -> None:
        """A child has neither the parent's thread nor its photos, and cannot use its GPU."""
        self._reset()
        if self.device.type != "cpu":
            self.stopped = WorkerError(
                f"a process that was forked cannot use its parent's {self.device.type.upper()} "
                "device; make the Shield after the fork, or start the process with spawn"
            )

    def _reset(self) -> None:
        self._calls: list[Call] = []
        self._waiting: list[Job] = []
        self._active: list[Job] = []
        self._held = 0
        self._changed = threading.Condition()
        self._thread = None

    def _serve(self) -> None:
        try:
            if self.device.type == "cuda" and self.device.index is not None:
                torch.cuda.set_device(self.device)
            while self._has_work():
                if self._calls:
                    self._answer(self._calls[0])
                while self._waiting and self._has_room(self._waiting[0]):
                    self._admit(self._waiting[0])
                self._step()
        except BaseException as error:
            self._abandon(error)

    def _has_work(self) -> bool:
        """Wait briefly for work. An idle thread ends, so that a dropped `Shield` is freed."""
        with self._changed:
            found = self._changed.wait_for(
                lambda: self.stopped or self._active or self._waiting or self._calls, _IDLE_SECONDS
            )
            if self.stopped:
                raise self.stopped
            if not found:
                self._thread = None
            return bool(found)

    def _abandon(self, error: BaseException) -> None:
        with self._changed:
            self.stopped = self.stopped or WorkerError(f"the device {self.device} failed: {error}")
            pending: list[Call | Job] = [*self._active, *self._waiting, *self._calls]
            for work in pending:
                _settle(work.future, WorkerError(str(self.stopped)))
            self._changed.notify_all()

    def _answer(self, call: Call) -> None:
        try:
            if not call.future.cancelled():
                _settle(call.future, None, call.function())
        except Exception as error:
            if self._make_room(error, self.memory.tile):
                return
            _settle(call.future, self._blamed(error))
        with self._changed:
            self._calls.remove(call)

    def _has_room(self, job: Job) -> bool:
        pixels = sum(other.search.least_pixels for other in (*self._active, job))
        room = len(self._active) < self.batch_size and pixels <= self._busy_pixels
        return room or not self._active

    def _admit(self, job: Job) -> None:
        try:
            job.search.begin(job.schedule)
            self._active.append(job)
        except Exception as error:
            if devices.is_out_of_memory(error) and self._active:
                self.batch_size = len(self._active)
                log.warning("Out of memory; going on with %d photos at a time", self.batch_size)
                return
            _settle(job.future, self._blamed(error))
        with self._changed:
            self._waiting.remove(job)

    def _step(self) -> None:
        self._active = [job for job in self._active if not job.future.done()]
        jobs, memory = {job.search: job for job in self._active}, self.memory.bytes
        for batch in batches([due for search in jobs for due in search.passes(memory)], memory):
            if self.stopped:
                return
            try:
                accumulate(batch)
            except Exception as error:
                # The step starts again: with smaller passes, or without the photo at fault.
                if not self._make_room(error, sum(due.memory for due in batch)):
                    _settle(jobs[_culprit(batch).search].future, self._blamed(error))
                return
        for job in jobs.values():
            try:
                _advance(job)
            except Exception as error:
                _settle(job.future, self._blamed(error))
        self._active = [job for job in self._active if not job.future.done()]

    def _make_room(self, error: Exception, failed: float) -> bool:
        """After running out of memory, drop the CUDA graphs, or else halve the work of a pass."""
        short = devices.is_out_of_memory(error)
        return short and (self.models.drop_graphs() or self.memory.halve(failed))

    def _blamed(self, error: Exception) -> Exception:
        """What to tell one photo's caller. A fault of the device is raised for all of them."""
        if devices.is_out_of_memory(error):
            return out_of_memory(str(self.device))
        if devices.is_device_fault(error):
            raise error
        return error


def _culprit(batch: list[Pass]) -> Pass:
    """The first pass of a failed batch that also fails alone."""
    for due in batch[:-1]:
        try:
            accumulate([due])
        except Exception:
            return due
    return batch[-1]


def _advance(job: Job) -> None:
    search, started = job.search, time.perf_counter()
    search.step()
    if search.steps == search.planned:
        search.end()
    search.seconds += time.perf_counter() - started
    if job.progress:
        job.progress(search.steps, search.planned)
    if search.steps == search.planned:
        _settle(job.future, None)


def _settle(future: Future[Any], error: Exception | None, result: Any = None) -> None:
    if future.done() or not future.set_running_or_notify_cancel():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
