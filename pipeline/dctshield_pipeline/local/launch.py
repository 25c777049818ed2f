"""Running a graph: the choice of runner, and a local run's progress and Ctrl-C."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import shlex
import shutil
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any

import apache_beam as beam
import psutil
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from dctshield import SettingsError
from dctshield_pipeline import exits, job
from dctshield_pipeline.local.meter import Meter
from dctshield_transforms.archive import run_files
from dctshield_transforms.archive.planning.context import open_output
from dctshield_transforms.archive.run import Run
from dctshield_transforms.manifests import check_input
from dctshield_transforms.runtime import progress
from dctshield_transforms.storage import StorageError

# DirectRunner would first try to download Prism, and then fall back to this one.
_LOCAL_RUNNER = "FnApiRunner"
_LOCAL_NAMES = ("", "direct", "switchingdirect", "fnapi")
_REFRESH_SECONDS = 0.25


def pipeline_options(flags: Sequence[str]) -> PipelineOptions:
    """Beam's options, with a local run settled on a runner that needs no download."""
    options = PipelineOptions(list(flags))
    standard, direct = options.view_as(StandardOptions), options.view_as(DirectOptions)
    if standard.streaming:
        raise SettingsError("this is a batch job: leave out --streaming")
    name = (standard.runner or "").rpartition(".")[2].lower().removesuffix("runner")
    if name in _LOCAL_NAMES:
        standard.runner = _LOCAL_RUNNER
        if direct.direct_num_workers != 1 and direct.direct_running_mode == "in_memory":
            direct.direct_running_mode = "multi_threading"
        return options
    try:
        beam.runners.create_runner(standard.runner)
    except (ImportError, ValueError) as error:
        raise SettingsError(str(error)) from None
    return options


def is_local(options: PipelineOptions) -> bool:
    return bool(options.view_as(StandardOptions).runner == _LOCAL_RUNNER)


def launch(run: Run, options: PipelineOptions) -> dict[str, Any]:
    """Run the job to its end, and return the content of its run file."""
    if is_local(options):
        _protect_locally(run, options)
    else:
        with beam.Pipeline(options=options) as pipeline:
            job.build(pipeline, run)
    return open_output(run).read_json(f"runs/{run.id}.json") or {}


def run_locally(
    build: Callable[[beam.Pipeline], Any],
    options: PipelineOptions,
    tick: Callable[[], None] = lambda: None,
    on_interrupt: Callable[[], None] = lambda: None,
) -> None:
    """Run a graph on this machine without Beam's log noise, calling `tick` now and then.

    Ctrl-C ends the process: Beam's local runner cannot be cancelled.
    """
    outcome: Future[None] = Future()

    def execute(runner: FnApiRunner | None) -> None:
        try:
            with beam.Pipeline(runner, options) as pipeline:
                build(pipeline)
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    with _quiet_beam(), _runner(options) as runner:
        try:
            threading.Thread(target=execute, args=[runner], daemon=True).start()
            while not wait([outcome], _REFRESH_SECONDS).done:
                tick()
        except KeyboardInterrupt:
            _abort(on_interrupt)
        outcome.result()


def _protect_locally(run: Run, options: PipelineOptions) -> None:
    check_input(run.manifests)
    if run.settings.device not in ("auto", "cpu"):
        from dctshield.devices import resolve_device

        resolve_device(run.settings.device)
    with tempfile.TemporaryDirectory(prefix="dctshield-", ignore_cleanup_errors=True) as folder:
        run, meter = dataclasses.replace(run, progress_folder=folder), Meter()

        def interrupted() -> None:
            meter.close()
            print("Interrupted. Finished photos are kept; run again to go on.", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)

        try:
            run_locally(
                lambda pipeline: job.build(pipeline, run),
                options,
                lambda: meter.show(progress.read_progress(folder)),
                interrupted,
            )
        except Exception as error:
            if progress.read_progress(folder).planned is not None:
                _mark_broken(run, error)
            raise
        finally:
            meter.close()


def _mark_broken(run: Run, error: Exception) -> None:
    explained = exits.explain(error)
    cause = explained[1] if explained else traceback.format_exception_only(error)[-1][-500:]
    with contextlib.suppress(StorageError, RuntimeError):
        run_files.mark_running(open_output(run), run, error=run.redact(cause))


def _abort(farewell: Callable[[], None]) -> None:
    threading.excepthook = lambda _: None  # Beam's threads complain of the workers' end.
    try:
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
        farewell()
        sys.stderr.flush()
    finally:
        os._exit(exits.INTERRUPTED)


@contextlib.contextmanager
def _quiet_beam() -> Iterator[None]:
    """Beam logs each error several times over, partly to the root logger, and then raises it."""

    def is_not_beams(record: logging.LogRecord) -> bool:
        return "apache_beam" not in record.pathname

    logging.basicConfig()
    handlers = list(logging.root.handlers)
    for handler in handlers:
        handler.addFilter(is_not_beams)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_not_beams)


@contextlib.contextmanager
def _runner(options: PipelineOptions) -> Iterator[FnApiRunner | None]:
    """For `multi_processing`, a runner whose worker processes share the cores and keep quiet.

    What they print is shown only after an error that we cannot explain.
    """
    direct = options.view_as(DirectOptions)
    if direct.direct_running_mode != "multi_processing":
        yield None
        return
    cores = psutil.cpu_count(logical=False) or 1
    share = max(1, cores // (direct.direct_num_workers or cores))
    with tempfile.NamedTemporaryFile("r", prefix="dctshield-", errors="replace") as log:
        command = (
            f"OMP_NUM_THREADS=${{OMP_NUM_THREADS:-{share}}} exec {shlex.quote(sys.executable)} "
            f"-m apache_beam.runners.worker.sdk_worker_main 2>>{shlex.quote(log.name)}"
        )
        # With the mode left set, Beam would use a command of its own.
        direct.direct_running_mode = "in_memory"
        try:
            yield FnApiRunner(SubprocessSDKEnvironment.from_command_string(command))
        except Exception as error:
            if exits.explain(error) is None:
                sys.stderr.write(log.read())
            raise
        finally:
            direct.direct_running_mode = "multi_processing"
