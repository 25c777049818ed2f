"""Running an evaluation's graph, on this machine with a line of progress."""

from __future__ import annotations

import functools
import importlib.util

from apache_beam.options.pipeline_options import PipelineOptions

from dctshield import SettingsError
from dctshield.evaluation.protocol import Protocol
from dctshield_pipeline.evaluate import graph
from dctshield_pipeline.local.launch import execute, is_local
from dctshield_pipeline.local.meter import Meter
from dctshield_transforms import Run
from dctshield_transforms.runtime import RunProgress

_EXTRA = ("cv2", "matplotlib", "torchmetrics", "transformers")


def launch(run: Run, protocol: Protocol, options: PipelineOptions) -> None:
    missing = [name for name in _EXTRA if importlib.util.find_spec(name) is None]
    if missing and is_local(options):
        raise SettingsError(
            f"evaluate needs its extra: pip install 'dctshield[evaluate]' (no {missing[0]} here)"
        )
    execute(functools.partial(graph.build, protocol=protocol), run, options, _Meter())


class _Meter(Meter):
    def describe(self, progress: RunProgress, now: float) -> tuple[str, str]:
        """A photo has many rounds of steps here, so only whole photos count towards the ETA."""
        stage, details = super().describe(progress._replace(solving=[]), now)
        for what, done, planned in progress.solving[:1] if details else ():
            details += f"; {what}: {done}/{planned}"
        return stage.replace("Protecting", "Evaluating"), details
