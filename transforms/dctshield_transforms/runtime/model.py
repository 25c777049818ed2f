"""A model that many threads want, loaded once by the first of them."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from dctshield import SettingsError, WorkerError
from dctshield_transforms import locations

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Model(Generic[T]):
    """A load that fails is remembered, so that the photos in flight do not each repeat it."""

    def __init__(self) -> None:
        self.loaded: T | None = None
        #: Why the model cannot be used. While this is set, `get` raises it.
        self.failure: str | None = None
        self._lock = threading.Lock()
        self._load_seconds: list[float] = []

    def get(self, load: Callable[[], T]) -> T:
        """The model, for which `load` is called if no thread has done so yet."""
        with self._lock:
            if self.loaded is None and not self.failure:
                self._load(load)
            if self.failure or self.loaded is None:
                raise WorkerError(self.failure)
            return self.loaded

    def recover(self, fault: WorkerError) -> None:
        """In a runner's container, see to it that a retry does not meet the same broken model.

        A load is simply tried again. A CUDA context cannot be repaired, so after any later fault
        the process ends, and the runner starts another.
        """
        if "SEMI_PERSISTENT_DIRECTORY" not in os.environ:  # Beam's container entry point sets it.
            return
        if self.loaded is None:
            self.failure = None
            return
        _log.critical("Ending this worker process, for the runner to replace it: %s", fault)
        logging.shutdown()
        os._exit(1)

    def take_load_seconds(self) -> float | None:
        """How long the load took. Only the first caller after the load is told."""
        try:
            return self._load_seconds.pop()
        except IndexError:
            return None

    def _load(self, load: Callable[[], T]) -> None:
        started = time.monotonic()
        try:
            self.loaded = load()
        except (WorkerError, SettingsError) as error:
            self.failure = locations.redact(" ".join(str(error).split()))
        except Exception as error:
            self.failure = locations.redact(f"loading the model raised {error!r}")
        else:
            self._load_seconds.append(time.monotonic() - started)
