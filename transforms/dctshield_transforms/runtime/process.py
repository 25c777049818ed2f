"""What the transforms of one pipeline share within a worker process."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from dctshield import Settings, SettingsError
from dctshield.memory import total_memory
from dctshield.photos import Photo
from dctshield_transforms.runtime.capacity import Capacity
from dctshield_transforms.runtime.decoders import Decoders

T = TypeVar("T")

#: The environment variable that says how many worker processes share this machine's memory.
PROCESSES_VARIABLE = "DCTSHIELD_PROCESSES"

# Photos in flight besides those at the solver, to cover the time that they spend on storage.
_SPARE_THREADS = 8
_MAX_THREADS = 256
_MAX_DECODERS = 8
# What a pixel costs in main memory between decoding and writing.
_BYTES_A_PIXEL = 64
# For decoded photos while the encoder needs main memory too. One of 16 MP keeps a CPU busy.
_BYTES_BESIDE_ENCODER = 2**30


def _processes() -> int:
    text = os.environ.get(PROCESSES_VARIABLE, "").strip() or "1"
    if not (text.isdecimal() and int(text)):
        raise SettingsError(f"{PROCESSES_VARIABLE} must be a whole number above 0, not {text!r}")
    return int(text)


class Runtime:
    """Holds the threads, the decoders, the limits on memory and whatever `once` has made."""

    def __init__(self) -> None:
        processes = _processes()
        self._memory = total_memory() // processes
        #: Bytes of source files in memory.
        self.downloads = Capacity(self._memory // 8)
        self._pixels = Capacity(min(self._memory // 2, _BYTES_BESIDE_ENCODER) // _BYTES_A_PIXEL)
        self._in_flight = Capacity(_SPARE_THREADS)
        self._pool = ThreadPoolExecutor(_MAX_THREADS, "dctshield-photo")
        self._decoders = Decoders(min(_MAX_DECODERS, math.ceil((os.cpu_count() or 1) / processes)))
        self._made: dict[Hashable, Any] = {}
        self._making = threading.Lock()
        weakref.finalize(self, self._decoders.close)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """The process's one object for `key`. It must not refer back to the runtime."""
        with self._making:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Start `work` in a thread, waiting first if enough photos are in flight."""
        slots = self._in_flight
        slots.acquire()
        future = self._pool.submit(work)
        future.add_done_callback(lambda _: slots.release())
        return future

    def feed(self, batch_size: int, *, own_memory: bool) -> None:
        """Let enough photos be in flight to fill a batch. `own_memory` is true of a CUDA device."""
        self._in_flight.grow(min(_MAX_THREADS, batch_size + _SPARE_THREADS))
        if own_memory:
            self._pixels.grow(self._memory // 2 // _BYTES_A_PIXEL)

    @contextlib.contextmanager
    def decoded(
        self,
        data: bytes,
        mask: bytes | None,
        settings: Settings,
        timeout: float,
        sidecar: bytes | None = None,
    ) -> Iterator[Photo]:
        """The photo, decoded in a child process and counted against memory while it is held."""
        with self._decoders.borrow() as decoder:
            photo = decoder.read(data, settings, mask, timeout, sidecar)
            # The decoder is kept until there is room, so that few photos wait fully decoded.
            pixels = photo.size[0] * photo.size[1]
            self._pixels.acquire(pixels)
        try:
            yield photo
        finally:
            self._pixels.release(pixels)


_runtimes: weakref.WeakValueDictionary[str, Runtime] = weakref.WeakValueDictionary()
_latest: Runtime | None = None
_finding = threading.Lock()


def runtime_of(pipeline_id: str) -> Runtime:
    """This process's runtime for a pipeline. It lives until another pipeline asks for its own.

    A runner discards idle DoFns, and the model must outlast them. Beam's `Shared` would not do: it
    keeps only the last object that anyone acquired, so RunInference's model and ours would each
    push the other out.
    """
    global _latest
    with _finding:
        _latest = _runtimes[pipeline_id] = _runtimes.get(pipeline_id) or Runtime()
        return _latest
