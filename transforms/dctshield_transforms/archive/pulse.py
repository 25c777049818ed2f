"""A worker's signs of life: progress for a local launcher, and a heartbeat for `status`."""

from __future__ import annotations

import contextlib
import os
import threading
import time

from dctshield_transforms.archive import run_files
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.runtime import progress
from dctshield_transforms.storage import StorageError

_SECONDS = 0.5


class Pulse:
    """Reports from a thread of its own, which runs only while photos are in flight."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._beating = False
        self._last_heartbeat = time.monotonic()
        self._in_flight = self._done = self._failed = 0
        self._solving: dict[str, tuple[int, int]] = {}
        self.loading = False

    def started(self) -> None:
        with self._lock:
            self._in_flight += 1
            if not self._beating:
                self._beating = True
                threading.Thread(target=self._beat, name="dctshield-pulse", daemon=True).start()

    def stepped(self, name: str, done: int, planned: int) -> None:
        with self._lock:
            self._solving[name] = (done, planned)

    def finished(self, name: str, failed: bool) -> None:
        with self._lock:
            self._solving.pop(name, None)
            self._in_flight -= 1
            self._done += 1
            self._failed += failed

    def _beat(self) -> None:
        run, beating = self._context.run, True
        while beating:
            time.sleep(_SECONDS)
            with self._lock:
                beating = self._beating = self._in_flight > 0
                progress.report(
                    run.progress_folder,
                    str(os.getpid()),
                    done=self._done,
                    failed=self._failed,
                    solving=[(name, *steps) for name, steps in self._solving.items()],
                    loading=self.loading,
                )
            if beating and time.monotonic() - self._last_heartbeat > run_files.HEARTBEAT_SECONDS:
                self._last_heartbeat = time.monotonic()
                with contextlib.suppress(StorageError):
                    run_files.mark_running(self._context.output, run)
