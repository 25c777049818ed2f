"""The Beam side of the runtime: one runtime a process, and bundles that work side by side."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, as_completed
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from dctshield import SettingsError, WorkerError
from dctshield_transforms.runtime.process import runtime_of
from dctshield_transforms.runtime.protector import Protector

NAMESPACE = "dctshield"

_MODEL_LOADS = Metrics.counter(NAMESPACE, "model_loads")
_MODEL_LOAD_MS = Metrics.distribution(NAMESPACE, "model_load_ms")
_SOLVER_MS = Metrics.distribution(NAMESPACE, "solver_ms")
_STEPS = Metrics.distribution(NAMESPACE, "steps")

_pipeline_ids: weakref.WeakKeyDictionary[beam.Pipeline, str] = weakref.WeakKeyDictionary()


def check_runner(name: str) -> None:
    """Refuse a runner that would give wrong results. `name` is spelled as for `--runner`."""
    if name.rpartition(".")[2].lower().removesuffix("runner") == "dask":
        raise SettingsError(
            "dctshield cannot run on DaskRunner, which sends every element to every output and "
            "runs only a pipeline's last branch, so weak photos would be published and others "
            "lost. Choose another runner, or call dctshield.Shield in Dask's own tasks"
        )


def record_solve(seconds: float, steps: int) -> None:
    """Add a solved photo to the metrics. Beam sees them only from the bundle's own thread."""
    _SOLVER_MS.update(round(seconds * 1000))
    _STEPS.update(steps)


class RuntimeDoFn(beam.DoFn):
    """A DoFn whose `runtime` is also that of the pipeline's other such DoFns in its process."""

    def __init__(self, pipeline: beam.Pipeline) -> None:
        for runner in type(pipeline.runner).__mro__:
            check_runner(runner.__name__)
        self._pipeline_id = _pipeline_ids.setdefault(pipeline, uuid.uuid4().hex)

    def setup(self) -> None:
        self.runtime = runtime_of(self._pipeline_id)


class OverlappingDoFn(RuntimeDoFn):
    """Runs its elements in the runtime's threads, and emits each outcome once it is there.

    Nothing waits for a batch to fill: photos that are at the solver together share its passes,
    and the end of a bundle waits only for that bundle's photos.
    """

    protector: Protector

    def start_bundle(self) -> None:
        self._pending: dict[Future[Any], list[Any]] = {}

    def finish_bundle(self) -> Iterator[Any]:
        yield from self.all_outputs()

    def submit(self, work: Callable[[], Any]) -> list[Any]:
        """Start `work`. The list that this returns is later given to `outputs`."""
        return self._pending.setdefault(self.runtime.submit(work), [])

    def finished(self) -> Iterator[Any]:
        """The outputs of the work that has finished, without waiting for the rest."""
        for future in [future for future in self._pending if future.done()]:
            yield from self._collect(future)

    def all_outputs(self) -> Iterator[Any]:
        """The outputs of all the work that was started, each as soon as it has finished."""
        for future in as_completed(list(self._pending)):
            yield from self._collect(future)

    def outputs(self, outcome: Any, places: list[Any]) -> Iterable[Any]:
        """The windowed values to emit for what one piece of work returned."""
        raise NotImplementedError

    def on_fault(self, fault: BaseException) -> None:
        """Called before an error that is no single photo's fails the bundle."""
        if isinstance(fault, WorkerError):
            self.protector.model.recover(fault)

    def _collect(self, future: Future[Any]) -> Iterable[Any]:
        if fault := future.exception():
            self.on_fault(fault)
        if (seconds := self.protector.model.take_load_seconds()) is not None:
            _MODEL_LOADS.inc()
            _MODEL_LOAD_MS.update(round(seconds * 1000))
        return self.outputs(future.result(), self._pending.pop(future))
