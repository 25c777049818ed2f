"""What all the threads and bundles of one worker process share: the model, decoders and threads."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from dctshield import PhotoError, Protected, SettingsError, Shield, WorkerError
from dctshield.memory import total_memory
from dctshield.photos import Photo, read_photo
from dctshield_transforms.archive.alarms import Alarms
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.pulse import Pulse
from dctshield_transforms.runtime.capacity import Capacity
from dctshield_transforms.runtime.decoders import Decoders, sample_photo

T = TypeVar("T")

# Photos in flight besides those at the solver. Each makes six storage calls, one after another.
_SPARE_THREADS = 8
_MAX_THREADS = 256
_MAX_DECODERS = 8
# What a pixel costs in main memory between decoding and writing.
_BYTES_A_PIXEL = 64
_SOLVER_KINDS = ("internal", "non_finite", "out_of_memory")

_log = logging.getLogger(__name__)


class Worker:
    """One a process and a run. It loads the model at the first photo that needs it."""

    def __init__(self, context: Context, witnesses: Sequence[str]) -> None:
        self.context = context
        self.alarms = Alarms(context, witnesses)
        self.pulse = Pulse(context)
        #: Bytes of source files in memory.
        self.downloads = Capacity(total_memory() // 8)
        self._load_seconds: list[float] = []
        self._pixels = Capacity(total_memory() // 2 // _BYTES_A_PIXEL)
        self._in_flight = Capacity(_SPARE_THREADS)
        self._pool = ThreadPoolExecutor(_MAX_THREADS, "dctshield-photo")
        count = min(_MAX_DECODERS, os.cpu_count() or 1)
        self._decoders = Decoders(count, context.run.options.decode_timeout)
        self._loading = threading.Lock()
        self._shield: Shield | None = None
        self._broken: str | None = None
        self._resources = contextlib.ExitStack()
        self._resources.callback(self._decoders.close)
        weakref.finalize(self, self._resources.close)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Start `work` in a thread, waiting first if enough photos are in flight."""
        self._in_flight.acquire()
        future = self._pool.submit(work)
        future.add_done_callback(lambda _, slots=self._in_flight: slots.release())  # type: ignore[misc]
        return future

    def take_load_seconds(self) -> list[float]:
        """How long the model took to load, for the first caller after it did; else nothing."""
        try:
            return [self._load_seconds.pop()]
        except IndexError:
            return []

    def abandon(self, cause: str) -> None:
        """Give up the photos at the solver, and solve no more."""
        self._broken = self._broken or cause
        if self._shield:
            self._shield.close()

    def protect(self, data: bytes, mask: bytes | None, name: str, preset: str | None) -> Protected:
        """Decode and solve one photo."""
        with self._decoded(data, mask, preset) as photo:
            if photo.earlier:
                return photo.earlier
            self.pulse.stepped(name, 0, self.context.run.settings.with_preset(preset).recipe.steps)
            try:
                result = self._solve(photo, preset, functools.partial(self.pulse.stepped, name))
            except PhotoError as error:
                if error.kind in _SOLVER_KINDS:
                    self.alarms.solve_failed(error, self._solve_sample)
                raise
        self.alarms.was_solved()
        return result

    @contextlib.contextmanager
    def _decoded(self, data: bytes, mask: bytes | None, preset: str | None) -> Iterator[Photo]:
        with self._decoders.borrow() as decoder:
            photo = decoder.read(data, self.context.run.settings.with_preset(preset), mask)
            # The decoder is kept until there is room, so that few photos wait fully decoded.
            pixels = photo.size[0] * photo.size[1]
            self._pixels.acquire(pixels)
        try:
            yield photo
        finally:
            self._pixels.release(pixels)

    def _solve(
        self, photo: Photo, preset: str | None, progress: Callable[[int, int], None] | None
    ) -> Protected:
        shield = self._loaded_shield()
        try:
            return shield.protect(photo, preset=preset, progress=progress)
        except PhotoError:
            raise
        except WorkerError as error:
            # Photos that `abandon` cut short give its cause, whichever of them is heard first.
            raise WorkerError(self._broken or str(error)) from error
        except Exception as error:
            _log.warning("Protecting a photo raised an unexpected error.", exc_info=True)
            raise PhotoError("internal", f"protecting raised {error!r}") from error

    def _solve_sample(self) -> None:
        photo = read_photo(sample_photo(), self.context.run.settings)
        whole = np.ones(photo.pixels.shape[:2], bool)
        self._solve(dataclasses.replace(photo, mask=whole), None, None)

    def _loaded_shield(self) -> Shield:
        with self._loading:
            if self._shield is None and not self._broken:
                self._load()
        if self._broken or self._shield is None:
            raise WorkerError(self._broken)
        return self._shield

    def _load(self) -> None:
        run, started = self.context.run, time.monotonic()
        self.pulse.loading = True
        try:
            self._shield = Shield(run.settings, read=run.source_store.read)
        except Exception as error:
            explained = isinstance(error, WorkerError | SettingsError)
            self._broken = str(error) if explained else f"loading the model raised {error!r}"
            return
        finally:
            self.pulse.loading = False
        self._resources.callback(self._shield.close)
        self._in_flight.resize(min(_MAX_THREADS, self._shield.batch_size + _SPARE_THREADS))
        self._load_seconds.append(time.monotonic() - started)
