"""The graph: photos are spread over the workers, and only their figures come together again."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from dctshield.evaluation.protocol import Protocol
from dctshield.evaluation.rows import MEASURED
from dctshield.evaluation.summary import Experiment, summarise
from dctshield_pipeline.evaluate import files
from dctshield_pipeline.evaluate.evaluator import Evaluator
from dctshield_transforms import PhotoRow, ReadManifests, Run
from dctshield_transforms.runtime import RuntimeDoFn, report_planned


def build(pipeline: beam.Pipeline, run: Run, protocol: Protocol) -> None:
    """Add the evaluation to `pipeline`. This imports no torch, and reads and writes nothing."""
    photos = pipeline | "Read" >> ReadManifests(run.manifests)
    if protocol.options.sample:
        photos = (
            photos
            | "Photos" >> beam.Filter(lambda photo: photo.status != "skipped")
            | "Sample" >> beam.combiners.Top.Of(protocol.options.sample, key=_lot)
            | "Sampled" >> beam.FlatMap(list).with_output_types(PhotoRow)
        )
    begun = (
        photos
        | "ToDo" >> beam.Filter(lambda photo: photo.status is None)
        | "Count" >> beam.combiners.Count.Globally()
        | "Begin" >> beam.Map(_begin, run)
    )
    rows = (
        photos
        | "Spread" >> beam.Reshuffle()
        | "Evaluate" >> beam.ParDo(_Evaluate(pipeline, run, protocol), AsSingleton(begun))
    )
    summaries = (
        rows
        | "Measured" >> beam.Filter(lambda row: row.status == MEASURED)
        | "ByExperiment" >> beam.GroupBy(lambda row: repr(Experiment.of(row)))
        | "Summarise" >> beam.MapTuple(lambda _, group: summarise(group))
    )
    slim = rows | "DropFeatures" >> beam.Map(lambda row: dataclasses.replace(row, features=None))
    _ = begun | "Write" >> beam.Map(
        lambda _, *results: files.write(run, protocol, *results), AsIter(slim), AsIter(summaries)
    )


def _lot(photo: Any) -> bytes:
    return hashlib.sha256(f"{photo.source_uri} {photo.manifest_row}".encode()).digest()


def _begin(planned: int, run: Run) -> int:
    files.begin(run)
    report_planned(run.progress_folder, planned)
    return planned


class _Evaluate(RuntimeDoFn):
    """A photo is one element, since all its methods are compared with the same clean edits."""

    def __init__(self, pipeline: beam.Pipeline, run: Run, protocol: Protocol) -> None:
        super().__init__(pipeline)
        self._run, self._protocol = run, protocol

    def setup(self) -> None:
        super().setup()
        self._evaluator = Evaluator(self.runtime, self._run, self._protocol)

    def process(self, photo: Any, _: int) -> Iterator[Any]:
        # In another process Beam rebuilds a row from its schema, without the class's methods.
        yield from self._evaluator.rows(PhotoRow(*photo))
