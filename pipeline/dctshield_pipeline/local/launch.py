"""Running a graph: the choice of runner, and a local run's progress and Ctrl-C."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import queue
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions

from dctshield import SettingsError
from dctshield_pipeline import exits, job
from dctshield_pipeline.local import workers
from dctshield_pipeline.local.gpus import gpus_for
from dctshield_pipeline.local.meter import Meter
from dctshield_transforms import Run, RunError
from dctshield_transforms.archive import open_output, run_files
from dctshield_transforms.manifests import check_input
from dctshield_transforms.runtime import check_runner, read_progress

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
    check_runner(standard.runner)
    try:
        beam.runners.create_runner(standard.runner)
    except (ImportError, ValueError) as error:
        raise SettingsError(str(error)) from None
    return options


def is_local(options: PipelineOptions) -> bool:
    return bool(options.view_as(StandardOptions).runner == _LOCAL_RUNNER)


def launch(run: Run, options: PipelineOptions) -> dict[str, Any]:
    """Run the job to its end, and return the content of its run file."""
    if is_local(options) and run.settings.device not in ("auto", "cpu"):
        from dctshield.devices import resolve_device

        resolve_device(run.settings.device)
    execute(job.build, run, options, Meter(), _mark_stopped)
    return open_output(run).read_json(f"runs/{run.id}.json") or {}


def execute(
    build: Callable[[beam.Pipeline, Run], Any],
    run: Run,
    options: PipelineOptions,
    meter: Meter,
    stopped: Callable[[Run, BaseException], None] = lambda *_: None,
) -> None:
    """Run a graph on the runner that the options name.

    On this machine `meter` shows its progress, and `stopped` hears of whatever ends it early, once
    it has begun to write.
    """
    if not is_local(options):
        with beam.Pipeline(options=options) as pipeline:
            build(pipeline, run)
        return
    check_input(run.manifests)
    gpus = gpus_for(run.settings.device)
    if len(gpus) > 1:
        workers.spread_over(gpus, options)
        # A worker that finds its GPU broken must say so, and not crawl through its share on a CPU.
        run = dataclasses.replace(run, settings=dataclasses.replace(run.settings, device="cuda"))
    with tempfile.TemporaryDirectory(prefix="dctshield-", ignore_cleanup_errors=True) as folder:
        run = dataclasses.replace(run, progress_folder=folder)
        try:
            with contextlib.closing(meter):
                run_locally(
                    lambda pipeline: build(pipeline, run),
                    options,
                    lambda: meter.show(read_progress(folder)),
                    gpus,
                )
        except BaseException as error:
            if read_progress(folder).planned is not None:
                stopped(run, error)
            if isinstance(error, KeyboardInterrupt):
                print("Interrupted. Finished photos are kept; run again to go on.", file=sys.stderr)
            raise


def run_locally(
    build: Callable[[beam.Pipeline], Any],
    options: PipelineOptions,
    tick: Callable[[], None] = lambda: None,
    gpus: Sequence[str] = (),
) -> None:
    """Run a graph on this machine without Beam's log noise, calling `tick` now and then.

    Worker processes, if the options ask for any, take the `gpus` in turn. Ctrl-C and SIGTERM raise
    `Abandoned`.
    """
    # The error that ends the run, or None.
    ends: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work(pipeline: beam.Pipeline) -> None:
        try:
            with pipeline:
                build(pipeline)
        except BaseException as error:
            ends.put(error)
        else:
            ends.put(None)

    def wait() -> BaseException | None:
        while True:
            with contextlib.suppress(queue.Empty):
                return ends.get(timeout=_REFRESH_SECONDS)
            tick()

    with _quiet_beam(), workers.runner(options, gpus, ends.put) as runner, _abandoned_on_signal():
        pipeline = beam.Pipeline(runner, options)
        try:
            threading.Thread(target=work, args=[pipeline], daemon=True).start()
            if error := wait():
                raise error
        finally:
            # Beam removes this folder only if the run comes to an end.
            shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


def _mark_stopped(run: Run, error: BaseException) -> None:
    explained = exits.explain(error)
    cause = explained[1] if explained else traceback.format_exception_only(error)[-1][-500:]
    with contextlib.suppress(RunError):
        interrupted = isinstance(error, KeyboardInterrupt)
        run_files.mark_stopped(open_output(run), run, None if interrupted else cause)


@contextlib.contextmanager
def _abandoned_on_signal() -> Iterator[None]:
    """Turn Ctrl-C and SIGTERM into `Abandoned`. Only the main thread receives them."""
    with contextlib.ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
            handlers.callback(signal.signal, signal.SIGTERM, earlier)
        try:
            yield
        except KeyboardInterrupt:
            # Beam's threads complain of the workers' end.
            threading.excepthook = lambda _: None
            logging.disable()
            raise exits.Abandoned from None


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
