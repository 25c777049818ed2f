"""The one thread that owns the device, and keeps it fed from the photos that are waiting."""

from __future__ import annotations

import functools
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from dctshield import devices
from dctshield.errors import PhotoError, WorkerError
from dctshield.solver.delta import Round
from dctshield.solver.loop import accumulate, batches
from dctshield.solver.objectives import Objective
from dctshield.solver.search import Pass, Search

log = logging.getLogger(__name__)
T = TypeVar("T")
#: Gets the steps done and the steps planned.
Progress = Callable[[int, int], None]

MAX_TILE = 1024
MIN_TILE = 64
_IDLE_SECONDS = 0.5
#: The most that a pass takes where the encoder shares main memory, so that 8 GB of it suffice.
_SHARED_BYTES = 4.05e9


@dataclass(eq=False)
class _Job:
    search: Search
    schedule: Round
    progress: Progress | None
    future: Future[None] = field(default_factory=Future)


class Solver:
    """Steps up to `batch_size` photos together, and takes in another whenever one finishes."""

    def __init__(
        self, objectives: Sequence[Objective], device: torch.device, batch_size: int | None
    ) -> None:
        self.objectives, self.device = objectives, device
        cost = max(objective.encoder.bytes_per_pixel for objective in objectives)
        free = devices.free_memory(device)
        if device.type == "cuda":  # Its graphs keep a second set of activations.
            fits = int(0.4 * free / cost)
        else:
            fits = min(MAX_TILE**2, int(min(0.7 * free, _SHARED_BYTES) / cost))
        self.batch_size = batch_size or (4 if device.type == "cpu" else min(16, fits // 512**2 + 1))
        #: Pixels that one pass may hold. It always holds one tile, so 0 is one at a time.
        self.pass_pixels = self._most_pixels = max(fits, MIN_TILE**2)
        self._waiting: deque[_Job] = deque()
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._active: list[_Job] = []
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._stopped: WorkerError | None = None

    @property
    def tile(self) -> int:
        """The side of the largest square that one pass may hold."""
        return max(MIN_TILE, min(MAX_TILE, math.isqrt(self.pass_pixels)))

    @property
    def form(self) -> str:
        """The device, and the form in which the encoders now run on it."""
        forms = dict.fromkeys(objective.encoder.form.name for objective in self.objectives)
        return f"{devices.describe(self.device)}, {' and '.join(forms)}"

    @functools.cached_property
    def pixel_seconds(self) -> float:
        """The time of a gradient pass for each pixel of its view, as the encoders' mean."""

        def timed() -> float:
            side = min(self.tile, 96 if self.device.type == "cpu" else 512)
            images = torch.full((1, 3, side, side), 128.0, device=self.device)
            for _ in range(2):  # The first sets the kernels up.
                started = time.perf_counter()
                for objective in self.objectives:
                    objective.gradients(images, [None], [0]).cpu()
            return (time.perf_counter() - started) / side**2 / len(self.objectives)

        return self.call(timed)

    def run(self, search: Search, schedule: Round, progress: Progress | None) -> None:
        """Give a photo a round of steps, and wait for it."""
        job = _Job(search, schedule, progress)
        self._submit(self._waiting, job)
        try:
            job.future.result()
        finally:
            job.future.cancel()  # After Ctrl-C in the caller, the solver drops the photo.

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` on the device between two steps, again with smaller passes if it must."""
        future: Future[T] = Future()
        self._submit(self._calls, (function, future))
        return future.result()

    def close(self) -> None:
        """Fail every photo in flight, and all later ones."""
        with self._changed:
            self._stopped = self._stopped or WorkerError("the solver was closed")
            self._changed.notify()

    def _submit(self, queue: deque[Any], item: Any) -> None:
        with self._changed:
            if self._stopped:
                raise WorkerError(str(self._stopped))
            queue.append(item)
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="dctshield-solver")
                self._thread.start()

    def _serve(self) -> None:
        try:
            if self.device.type == "cuda" and self.device.index is not None:
                torch.cuda.set_device(self.device)
            while self._has_work():
                while self._calls:
                    self._answer()
                while self._waiting and len(self._active) < self.batch_size:
                    self._admit()
                self._step()
        except BaseException as error:
            self._abandon(error)

    def _has_work(self) -> bool:
        """Wait briefly for work. An idle thread ends, so that a dropped `Shield` is freed."""
        with self._changed:
            found = self._changed.wait_for(
                lambda: self._stopped or self._active or self._waiting or self._calls, _IDLE_SECONDS
            )
            if self._stopped:
                raise self._stopped
            if not found:
                self._thread = None
            return bool(found)

    def _abandon(self, error: BaseException) -> None:
        with self._changed:
            self._stopped = self._stopped or WorkerError(
                f"the device {self.device} failed: {error}"
            )
            futures = [job.future for job in (*self._active, *self._waiting)]
            for future in (*futures, *(future for _, future in self._calls)):
                _settle(future, WorkerError(str(self._stopped)))

    def _answer(self) -> None:
        function, future = self._calls[0]
        try:
            future.set_result(function())
        except Exception as error:
            if self._shrink_passes(error, self.tile**2):
                return
            future.set_exception(self._blamed(error))
        self._calls.popleft()

    def _admit(self) -> None:
        job = self._waiting.popleft()
        self._active.append(job)
        try:
            job.search.begin(job.schedule, self.device)
        except Exception as error:
            if devices.is_out_of_memory(error) and len(self._active) > 1:
                self._waiting.appendleft(self._active.pop())
                self.batch_size = len(self._active)
                log.warning("Out of memory; going on with %d photos at a time", self.batch_size)
            else:
                self._drop(job, error)

    def _step(self) -> None:
        self._active = [job for job in self._active if not job.future.done()]
        jobs = {job.search: job for job in self._active}
        due = [due for search in jobs for due in search.passes(self.tile)]
        for batch in batches(due, self.pass_pixels):
            if self._stopped:
                return
            try:
                accumulate(batch, self.objectives)
            except Exception as error:
                # The step starts again: with smaller passes, or without the photo at fault.
                if not self._shrink_passes(error, sum(due.view.area for due in batch)):
                    self._drop(jobs[self._culprit(batch).search], error)
                return
        for job in jobs.values():
            try:
                self._advance(job)
            except Exception as error:
                self._drop(job, error)

    def _culprit(self, batch: list[Pass]) -> Pass:
        """The first pass of a failed batch that also fails alone."""
        for due in batch[:-1]:
            try:
                accumulate([due], self.objectives)
            except Exception:
                return due
        return batch[-1]

    def _advance(self, job: _Job) -> None:
        search, started = job.search, time.perf_counter()
        search.step()
        if search.steps == search.planned:
            search.end()
        search.seconds += time.perf_counter() - started
        if job.progress:
            job.progress(search.steps, search.planned)
        if search.steps == search.planned:
            self._release(job, None)

    def _drop(self, job: _Job, error: Exception) -> None:
        self._release(job, self._blamed(error))

    def _release(self, job: _Job, error: Exception | None) -> None:
        self._active.remove(job)
        # Small tiles protect less, so the next photo tries whole views again.
        self.pass_pixels = max(self.pass_pixels, min(self._most_pixels, MAX_TILE**2))
        _settle(job.future, error)

    def _shrink_passes(self, error: Exception, pixels: int) -> bool:
        """After running out of memory, drop the CUDA graphs, or else halve the work of a pass."""
        if not devices.is_out_of_memory(error) or not self.pass_pixels:
            return False
        if any([objective.encoder.recover(error) for objective in self.objectives]):  # noqa: C419
            return True
        half = min(pixels, self.pass_pixels) // 2
        self.pass_pixels = half if half >= MIN_TILE**2 else 0
        log.warning("Out of memory; going on with up to %d pixels a pass", max(half, MIN_TILE**2))
        return True

    def _blamed(self, error: Exception) -> Exception:
        """What to tell one photo's caller. A fault of the device is raised for all of them."""
        if devices.is_out_of_memory(error):
            return out_of_memory(str(self.device))
        if devices.is_device_fault(error):
            raise error
        return error


def out_of_memory(where: str) -> PhotoError:
    """The error for a photo that does not fit even in the smallest tiles."""
    return PhotoError(
        "out_of_memory", f"the photo does not fit in {where} memory; shrink it with --max-side"
    )


def _settle(future: Future[Any], error: Exception | None) -> None:
    if future.done() or not future.set_running_or_notify_cancel():
        return
    if error is None:
        future.set_result(None)
    else:
        future.set_exception(error)
