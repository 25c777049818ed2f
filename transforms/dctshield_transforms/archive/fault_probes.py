"""Telling a bad photo from a fault that would hit every photo.

Counting failures cannot: a night's only work may be the same hundred bad files. So after a failure
the same step is tried on something known to be sound, and only if that fails too does the run end.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Sequence

from dctshield_transforms.archive.faults import RunError
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.planning.plan import SAMPLE_SOURCES
from dctshield_transforms.storage import StorageError


class FaultProbes:
    """Each `*_failed` method returns if the fault is the photo's own, and otherwise raises."""

    def __init__(self, context: Context, sample_sources: Sequence[str]) -> None:
        self._context = context
        self._sample_sources = sample_sources
        self._lock = threading.Lock()
        self._unread = 0

    def was_read(self) -> None:
        self._unread = 0

    def read_failed(self, error: StorageError) -> None:
        with self._lock:
            self._unread += 1
            if self._unread >= SAMPLE_SOURCES:
                if not any(map(self._can_read, self._sample_sources)):
                    raise RunError(f"none of the input's photos can be read, such as {error}")
                self._unread = 0

    def write_failed(self, error: StorageError, path: str) -> None:
        output = self._context.output
        probe = f"{path.partition('/')[0]}/.dctshield-{uuid.uuid4().hex}.tmp"
        try:
            if error.kind == "disk_full":
                raise error
            output.write(probe, b"")
            output.delete(probe)
        except StorageError:
            raise RunError(f"cannot write to the output: {error}") from None

    def _can_read(self, source: str) -> bool:
        run = self._context.run
        try:
            run.source_store.read(source, run.settings.max_bytes)
        except StorageError as error:
            return error.kind == "too_large"
        return True
