"""What `attempt` works with: the run, and the parts of the runtime that serve it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

from dctshield_transforms.archive import run_files
from dctshield_transforms.archive.fault_probes import FaultProbes
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.takedowns import Takedowns
from dctshield_transforms.runtime.process import Runtime
from dctshield_transforms.runtime.progress import Reporter
from dctshield_transforms.runtime.protector import Protector
from dctshield_transforms.storage import StorageError


class Worker:
    """All the workers of one run in a process share their probes and their reporter."""

    def __init__(self, runtime: Runtime, context: Context, sample_sources: Sequence[str]) -> None:
        run = context.run
        self.context = context
        self.downloads = runtime.downloads
        self.probes = runtime.once(
            (FaultProbes, run.id), lambda: FaultProbes(context, sample_sources)
        )
        heartbeat = (run_files.HEARTBEAT_SECONDS, functools.partial(_heartbeat, context))
        self.reporter = runtime.once(
            (Reporter, run.id), lambda: Reporter(run.progress_folder, heartbeat)
        )
        self.protector = Protector(
            runtime,
            run.settings,
            run.source_store,
            shield=run.shield,
            decode_timeout=run.options.decode_timeout,
            reporter=self.reporter,
        )
        self._takedowns = context.takedowns

    def takedowns(self) -> Takedowns:
        """Those of this moment."""
        self._takedowns = takedowns = self._takedowns.updated()
        return takedowns


def _heartbeat(context: Context) -> None:
    with contextlib.suppress(StorageError):
        run_files.mark_running(context.output, context.run)
