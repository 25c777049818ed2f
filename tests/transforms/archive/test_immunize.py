"""The transforms inside a pipeline of one's own."""

import collections
import dataclasses
import random

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.typehints.schemas import schema_from_element_type

from archives import Archive
from dctshield_transforms import (
    Immunize,
    PhotoRow,
    ReadManifests,
    Run,
    RunOptions,
    WriteResults,
)
from dctshield_transforms.archive import results
from dctshield_transforms.archive.model.rows import SCHEMA
from dctshield_transforms.storage import Store


def pipeline(*flags):
    return beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *flags]))


def finish(graph):
    """Run it, and give its counters."""
    result = graph.run()
    result.wait_until_finish()
    counters = collections.Counter()
    for counter in result.metrics().query()["counters"]:
        counters[counter.key.metric.name] += counter.result
    return counters


@pytest.mark.parametrize(("mode", "loads"), [("multi_threading", 1), ("multi_processing", 2)])
def test_two_workers_load_the_model_once_a_process(tmp_path, tiny_vae, mode, loads):
    archive = Archive(tmp_path, tiny_vae)
    names = [f"{number:02}.jpg" for number in range(12)]
    archive.add(*names)
    manifest = archive.manifest(*names, "absent.jpg")
    settings = dataclasses.replace(archive.settings(), renditions="16")
    run = Run(input=manifest, output=archive.output, settings=settings)
    graph = pipeline("--direct_num_workers=2", f"--direct_running_mode={mode}")
    immunized = graph | ReadManifests(run.manifests) | Immunize(run)
    _ = immunized.rows | WriteResults(run)
    counters = finish(graph)
    assert (counters["rows_protected"], counters["rows_failed"]) == (12, 1)
    assert counters["model_loads"] == loads
    assert archive.images() == [*names, *(f"_16/{name}" for name in names)]
    assert [[file["width"] for file in row["renditions"]] for row in archive.rows()] == [
        [16]
    ] * 12 + [[]]


def test_retried_bundles_give_each_row_once_and_solve_nothing_twice(
    tmp_path, tiny_vae, monkeypatch
):
    archive, dice = Archive(tmp_path, tiny_vae), random.Random(0)
    archive.add(*(f"{number}.jpg" for number in range(8)))
    archive.truncate("0.jpg")
    photos = [
        PhotoRow("mine", number, f"{archive.photos}/{dice.randrange(10)}.jpg", extra={"n": "x"})
        for number in range(40)
    ]
    photos += [PhotoRow("mine", 40, "").failed("bad_row", "no uri")]
    options = RunOptions(source_root=archive.photos, limit=6)
    run = Run(output=archive.output, settings=archive.settings(), options=options)
    monkeypatch.setattr(results, "ROWS_A_FILE", 15)
    written, real = [], Store.write

    def write(store, uri, *args, **options):
        written.append(uri.removeprefix(f"{archive.output}/"))
        return real(store, uri, *args, **options)

    monkeypatch.setattr(Store, "write", write)

    graph = pipeline("--direct_runner_bundle_repeat=1")
    immunized = graph | beam.Create(photos) | Immunize(run)
    _ = immunized.rows | WriteResults(run)
    kinds = immunized.failed | beam.Map(lambda row: row.error_kind) | beam.Distinct()
    assert_that(kinds, equal_to(["bad_row", "missing", "truncated"]))
    finish(graph)

    assert [(row["manifest_row"], row["source_uri"]) for row in archive.rows()] == [
        (photo.manifest_row, photo.source_uri) for photo in photos
    ]
    assert {row["status"] for row in archive.rows()} == {"protected", "deferred", "failed"}
    tables = collections.Counter(path for path in written if path.startswith("results/"))
    assert list(tables.values()) == [2, 2, 2]
    images = sorted(path for path in written if path.startswith("images/"))
    assert images == [f"images/{name}" for name in archive.images()]
    fields = schema_from_element_type(immunized.rows.element_type).fields
    assert [field.name for field in fields] == SCHEMA.names
