"""Beam's local runner as the command needs it: private, quiet, and sharing out the machine."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import grpc
import psutil
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from dctshield import WorkerError
from dctshield_pipeline import exits
from dctshield_transforms.runtime import PROCESSES_VARIABLE

_WORKER = "dctshield_pipeline.local.worker"


class _WorkerDiedError(WorkerError):
    """A worker process has ended in the middle of a run."""


def spread_over(gpus: Sequence[str], options: PipelineOptions) -> None:
    """Ask for a worker process for each of several GPUs, unless the user has chosen the workers."""
    direct = options.view_as(DirectOptions)
    left_to_us = direct.direct_num_workers == 1 and direct.direct_running_mode != "multi_threading"
    if left_to_us:
        direct.direct_num_workers, direct.direct_running_mode = len(gpus), "multi_processing"


@contextlib.contextmanager
def runner(
    options: PipelineOptions, gpus: Sequence[str], on_death: Callable[[WorkerError], None]
) -> Iterator[FnApiRunner | None]:
    """The runner for these options, or None for Beam's own choice.

    Worker processes share the cores and the memory, and take the `gpus` in turn. What they print
    is shown only after an error that we cannot explain. If one dies, the runner never returns, so
    `on_death` is called, from another thread.
    """
    direct = options.view_as(DirectOptions)
    if direct.direct_running_mode != "multi_processing":
        with _loopback_only():
            yield None
        return
    count = direct.direct_num_workers or os.cpu_count() or 1
    cores = max(1, (psutil.cpu_count(logical=False) or 1) // count)
    worker = shlex.join([sys.executable, "-m", _WORKER, *gpus])
    with (
        _loopback_only(),
        tempfile.NamedTemporaryFile("r", prefix="dctshield-", errors="replace") as log,
    ):
        command = (
            f"OMP_NUM_THREADS=${{OMP_NUM_THREADS:-{cores}}} {PROCESSES_VARIABLE}={count} "
            f"exec {worker} 2>>{shlex.quote(log.name)}"
        )
        # With the mode left set, Beam would use a command of its own.
        direct.direct_running_mode = "in_memory"
        try:
            with _watching_for_death(on_death):
                yield FnApiRunner(SubprocessSDKEnvironment.from_command_string(command))
        except Exception as error:
            if isinstance(error, _WorkerDiedError) or exits.explain(error) is None:
                sys.stderr.write(log.read())
            raise
        finally:
            direct.direct_running_mode = "multi_processing"


@contextlib.contextmanager
def _watching_for_death(on_death: Callable[[WorkerError], None]) -> Iterator[None]:
    """Only one of Beam's threads learns of a worker's death. It raises, and tells no other."""
    earlier = threading.excepthook

    def hear(failure: threading.ExceptHookArgs) -> None:
        if failure.thread and failure.thread.name == "run_worker":
            status = str(failure.exc_value).rpartition(" ")[2]
            how = "was killed, most likely for memory" if status == "-9" else f"exited ({status})"
            on_death(_WorkerDiedError(f"a worker process {how}; finished photos are kept"))
        elif not isinstance(failure.exc_value, grpc.RpcError):  # Others complain of the same death.
            earlier(failure)

    threading.excepthook = hear
    try:
        yield
    except _WorkerDiedError:
        # The others would wait for ever too. The hook stays, to keep their ends quiet.
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                if _WORKER in child.cmdline():
                    child.kill()
        raise
    except Exception:
        threading.excepthook = earlier
        raise
    threading.excepthook = earlier


@contextlib.contextmanager
def _loopback_only() -> Iterator[None]:
    """Keep the runner's servers off the network.

    Beam has them listen on every address, with no option against it. They ask for no password,
    and they hand out the job, its storage options included.
    """
    make_server = grpc.server

    def private_server(*args: Any, **options: Any) -> Any:
        server = make_server(*args, **options)
        listen = server.add_insecure_port
        server.add_insecure_port = lambda address: listen(address.replace("[::]", "localhost"))
        return server

    with mock.patch.object(grpc, "server", private_server):
        yield
