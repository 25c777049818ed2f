"""Limits on what one process holds at a time."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class Capacity:
    """A semaphore with weights, served in order. A load above the limit is admitted alone."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = 0
        self._changed = threading.Condition()
        self._turn = threading.Lock()

    def acquire(self, amount: int = 1) -> None:
        with self._turn, self._changed:
            self._changed.wait_for(lambda: not self._held or self._held + amount <= self._limit)
            self._held += amount

    def release(self, amount: int = 1) -> None:
        with self._changed:
            self._held -= amount
            self._changed.notify()

    def grow(self, limit: int) -> None:
        """Raise the limit to `limit`, unless it is higher already."""
        with self._changed:
            self._limit = max(self._limit, limit)
            self._changed.notify()

    @contextlib.contextmanager
    def hold(self, amount: int) -> Iterator[None]:
        self.acquire(amount)
        try:
            yield
        finally:
            self.release(amount)
