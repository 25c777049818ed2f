"""One photo's use of a solver, from the thread that decodes and writes that photo."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from dctshield.photos import Photo
from dctshield.picture import Picture
from dctshield.pixels import Pixels
from dctshield.solver.rounds import Round
from dctshield.solver.search import Search
from dctshield.solver.solver import Call, Job, Progress, Solver
from dctshield.tensors import host_buffer, uploaded

T = TypeVar("T")

#: A photo holds about this many times its samples on the device: itself, its levels, its file and
#: its control.
_COPIES = 5


class Turn:
    """A context in which the photo keeps its place in the solver's queue, and its room there.

    Each method waits for the device, and raises `TimeoutError` once `time.monotonic()` has passed
    the `deadline`.
    """

    def __init__(self, solver: Solver, photo: Photo, deadline: float = math.inf) -> None:
        self.solver, self._photo, self._deadline = solver, photo, deadline
        self._place, self._size = next(solver.places), _COPIES * photo.pixels.size
        #: The time that its calls have kept the device's thread.
        self.seconds = 0.0

    def __enter__(self) -> Self:
        self.solver.reserve(self._size, self._time_left())
        return self

    def __exit__(self, *_: object) -> None:
        self.solver.release(self._size)

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` on the device's thread, again with smaller passes if memory runs out."""

        def timed() -> T:
            started = time.perf_counter()
            try:
                return function()
            finally:
                self.seconds += time.perf_counter() - started

        found: T = self._wait(Call(self._place, timed))
        return found

    def run(self, search: Search, schedule: Round, progress: Progress | None) -> None:
        """Give the photo a round."""
        if schedule.steps:
            self._wait(Job(self._place, search, schedule, progress))
        else:
            self.call(lambda: (search.begin(schedule), search.end()))  # type: ignore[func-returns-value]

    def picture(self) -> Picture:
        """The photo and its subject, copied to the device."""
        subject = self._photo.subject
        planes = self.upload(self._photo.pixels)
        if subject is None:
            return Picture(planes)
        mask = self.upload(subject[..., None].view(np.uint8))
        return Picture(planes, self.call(lambda: mask[0].bool()))

    def upload(self, pixels: Pixels) -> Tensor:
        """Planes (C, H, W) on the device. This thread fills the buffer that they come from."""
        device = self.solver.device
        # A buffer is used once. Torch keeps pinned ones, and knows when their copies are over.
        buffer = self.call(lambda: host_buffer(pixels.shape, torch.uint8, device))
        np.copyto(buffer.numpy(), pixels)
        return self.call(lambda: uploaded(buffer, device))

    def _wait(self, work: Call | Job) -> Any:
        timeout = self._time_left()
        self.solver.submit(work)
        try:
            return work.future.result(timeout)
        finally:
            work.future.cancel()  # After Ctrl-C or a timeout, the solver drops the work.

    def _time_left(self) -> float | None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return None if math.isinf(left) else left
