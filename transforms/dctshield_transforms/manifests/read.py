"""`read_manifests`, and the transform that does the same on a pipeline's workers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from dctshield_transforms.manifests.check import no_photos
from dctshield_transforms.manifests.input import Input
from dctshield_transforms.manifests.parts import WHOLE, Part, read_part
from dctshield_transforms.manifests.row import PhotoRow
from dctshield_transforms.manifests.standard_input import with_standard_input

# Each round spreads one more level over the workers: manifests then row groups, or two of folders.
_ROUNDS = 3


def read_manifests(source: Input | str | os.PathLike[str]) -> Iterator[PhotoRow]:
    """One row for each row of the manifests, or for each file of the folder, streamed.

    Raises `InputError` if the input is absent or holds no photo.
    """
    source = with_standard_input(_as_input(source))
    photos = 0
    for row in read_part(source, WHOLE, to_the_end=True):
        assert isinstance(row, PhotoRow)
        photos += row.status != "skipped"
        yield row
    _require_photos(photos, source)


class ReadManifests(beam.PTransform):
    """The rows of `read_manifests`, as a `PCollection[PhotoRow]`. The launcher reads only `-`.

    The rows stay on the worker that read them, so reshuffle them before any heavy step.
    """

    def __init__(self, source: Input | str | os.PathLike[str]) -> None:
        super().__init__()
        self.source = _as_input(source)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        source = with_standard_input(self.source)
        parts = begin | beam.Create([WHOLE])
        found = []
        for level in range(1, _ROUNDS + 1):
            if level > 1:
                parts = parts | f"Spread{level}" >> beam.Reshuffle()
            read = beam.FlatMap(_read, source, level == _ROUNDS)
            outputs = parts | f"Read{level}" >> read.with_outputs("parts", "photos", main="rows")
            outputs.rows.element_type = PhotoRow
            found.append(outputs)
            parts = outputs.parts
        _ = (
            [outputs.photos for outputs in found]
            | "Counts" >> beam.Flatten()
            | "Total" >> beam.CombineGlobally(sum)
            | "RequirePhotos" >> beam.Map(_require_photos, source)
        )
        return [outputs.rows for outputs in found] | beam.Flatten()


def _read(part: Any, source: Input, to_the_end: bool) -> Iterator[Any]:
    rows = photos = 0
    for found in read_part(source, part, to_the_end=to_the_end):
        if isinstance(found, Part):
            yield beam.pvalue.TaggedOutput("parts", found)
        else:
            rows += 1
            photos += found.status != "skipped"
            yield found
    beam.metrics.Metrics.counter("dctshield", "rows_read").inc(rows)
    yield beam.pvalue.TaggedOutput("photos", photos)


def _require_photos(count: int, source: Input) -> None:
    if not count:
        raise no_photos(source)


def _as_input(source: Input | str | os.PathLike[str]) -> Input:
    return source if isinstance(source, Input) else Input(os.fspath(source))
