"""Running an evaluation's graph, on this machine with a line of progress."""

from __future__ import annotations

import dataclasses
import importlib.util
import shutil
import sys
import tempfile

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from dctshield import SettingsError
from dctshield.evaluation.protocol import Protocol
from dctshield_pipeline.evaluate import graph
from dctshield_pipeline.local.launch import is_local, run_locally
from dctshield_pipeline.local.meter import Meter
from dctshield_transforms.archive.run import Run
from dctshield_transforms.manifests import check_input
from dctshield_transforms.runtime.progress import Progress, read_progress

_EXTRA = ("cv2", "matplotlib", "torchmetrics", "transformers")


def launch(run: Run, protocol: Protocol, options: PipelineOptions) -> None:
    if not is_local(options):
        with beam.Pipeline(options=options) as pipeline:
            graph.build(pipeline, run, protocol)
        return
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        raise SettingsError(
            f"evaluate needs its extra: pip install 'dctshield[evaluate]' (no {missing[0]} here)"
        )
    check_input(run.manifests)
    with tempfile.TemporaryDirectory(prefix="dctshield-", ignore_cleanup_errors=True) as folder:
        run, meter = dataclasses.replace(run, progress_folder=folder), _Meter()

        def interrupted() -> None:
            meter.close()
            shutil.rmtree(folder, ignore_errors=True)
            print("Interrupted. The same command goes on from here.", file=sys.stderr)

        try:
            run_locally(
                lambda pipeline: graph.build(pipeline, run, protocol),
                options,
                tick=lambda: meter.show(read_progress(folder)),
                on_interrupt=interrupted,
            )
        finally:
            meter.close()


class _Meter(Meter):
    def describe(self, progress: Progress, now: float) -> tuple[str, str]:
        """A photo has many rounds of steps here, so only whole photos count towards the ETA."""
        stage, details = super().describe(progress._replace(solving=[]), now)
        for what, done, planned in progress.solving[:1] if details else ():
            details += f"; {what}: {done}/{planned}"
        return stage.replace("Protecting", "Evaluating"), details
