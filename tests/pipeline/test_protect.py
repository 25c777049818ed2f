"""One run, from the input to the table."""

import hashlib
import json
import shutil
import urllib.request

import duckdb
import pyarrow.parquet as pq
import pytest
from PIL import Image

from archives import Archive, files_in
from dctshield_transforms.archive.model.rows import SCHEMA


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny_vae):
    archive = Archive(tmp_path_factory.mktemp("run"), tiny_vae)
    archive.add("a.jpg", "a.png", "trip/a.jpg", "cut.jpg", "twice.jpg", "both.jpg", "masks.jpg")
    archive.truncate("cut.jpg")
    Image.new("L", (24, 16), 255).save(archive.photos / "mask.png")
    manifest = archive.manifest(
        {"uri": "a.jpg", "id": "007"},
        {"uri": "a.png", "preset": "paper"},
        {"uri": "trip/a.jpg", "mask_uri": "mask.png"},
        "absent.jpg",
        "cut.jpg",
        {"uri": "twice.jpg", "id": "first"},
        {"uri": "./twice.jpg", "id": "second", "preset": "fast"},
        "both.jpg",
        {"uri": "both.jpg", "preset": "robust"},
        "masks.jpg",
        {"uri": "masks.jpg", "mask_uri": "mask.png"},
        {"uri": "", "id": "nameless"},
    )
    downloads = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("apache_beam.runners.portability.prism_runner.PrismRunner", downloads.append)
        patch.setattr(urllib.request, "urlopen", downloads.append)
        printed = archive.protect("--runner", "DirectRunner", source=manifest)
    assert not downloads
    return archive, printed


def test_each_input_row_has_one_result(finished):
    archive, printed = finished
    assert printed.status == 3
    rows = archive.rows()
    assert [row["manifest_row"] for row in rows] == list(range(1, 13))
    assert [row["error_kind"] or row["status"] for row in rows[:11]] == [
        *["protected"] * 3,
        "missing",
        "truncated",
        *["protected"] * 2,
        *["conflict"] * 4,
    ]
    assert rows[11]["status"] == "failed"
    assert not any(row["output_uri"] for row in rows if row["status"] == "failed")


def test_rows_describe_the_files(finished):
    archive, _ = finished
    assert archive.images() == ["a.jpg", "a.png", "trip/a.jpg", "twice.jpg"]
    for row in archive.rows()[:3]:
        with open(row["output_uri"], "rb") as output, open(row["source_uri"], "rb") as source:
            assert hashlib.file_digest(output, "sha256").hexdigest() == row["output_sha256"]
            assert hashlib.file_digest(source, "sha256").hexdigest() == row["source_sha256"]
            assert Image.open(output).size == (row["width"], row["height"]) == (24, 16)
        assert (row["steps"], row["device"][:4], row["schema_version"]) == (2, "cpu,", 3)
    assert [row["preset"] for row in archive.rows()[:2]] == ["fast", "paper"]
    assert archive.rows()[0]["extra"] == {"id": "007"}


def test_a_duplicate_row_is_computed_once(finished):
    archive, _ = finished
    first, second = archive.rows()[5:7]
    assert (first["extra"]["id"], second["extra"]["id"]) == ("first", "second")
    assert (first["reason"], second["reason"]) == ("new", "duplicate")
    assert first["recorded_at"] == second["recorded_at"]


def test_the_run_file_is_last_and_state_is_folded(finished):
    archive, _ = finished
    newest = max(files_in(archive.output), key=lambda p: (archive.output / p).stat().st_mtime_ns)
    summary = json.loads((archive.output / newest).read_text(), parse_constant=pytest.fail)
    assert newest == f"runs/{summary['run_id']}.json"
    totals = summary["totals"]
    assert (totals["rows"], totals["protected"], totals["failed"], totals["solved"]) == (
        12,
        5,
        7,
        4,
    )
    assert summary["settings"]["steps"] == 2
    assert "torch" in summary["versions"]
    assert files_in(archive.output / "state") == files_in(archive.output / "running") == []
    published = [row["output_path"] for row in archive.current() if row["status"] == "protected"]
    assert sorted(published) == [f"images/{name}" for name in archive.images()]


def test_it_shows_progress_and_a_summary(finished):
    _, printed = finished
    assert "Finding the photos" in printed.err
    assert "\r" not in printed.err
    assert "5 protected, 7 failed" in printed.out
    assert "1 truncated, such as" in printed.out


def test_runs_make_one_dataset_and_protected_files_are_copied_through(finished, tmp_path, solver):
    earlier, _ = finished
    shutil.copytree(earlier.output / "results", tmp_path / "out" / "results")
    archive = Archive(tmp_path, earlier.vae)
    shutil.copy(earlier.output / "images" / "a.jpg", archive.photos / "again.jpg")
    assert archive.protect().status == 0
    [row] = archive.rows()
    assert (row["status"], row["copied"]) == ("protected", True)
    assert row["latent_ratio"] == pytest.approx(earlier.rows()[0]["latent_ratio"], abs=1e-3)
    assert solver.take() == (0, 0)

    table = pq.read_table(archive.output / "results")
    assert table.num_rows == 13
    assert table.drop_columns("run_id").schema.equals(SCHEMA)
    query = "select count(distinct run_id), count(*), min(extra['id']) from read_parquet(?)"
    pattern = f"{archive.output}/results/*/*.parquet"
    assert duckdb.execute(query, [pattern]).fetchone()[:2] == (2, 13)


def test_nothing_writes_over_a_source(archive):
    """The output is the archive itself, whose own folder `images` holds originals."""
    archive.output = archive.photos
    archive.add("a.jpg", "images/a.jpg", "b.jpg", "images/c.png", "c.png", "d.jpg")
    archive.truncate("c.png")
    (archive.photos / "images" / "d.jpg").symlink_to(archive.photos / "d.jpg")
    before = {name: (archive.photos / name).read_bytes() for name in files_in(archive.photos)}
    archive.protect(source=archive.manifest("a.jpg", "images/a.jpg", "b.jpg", "c.png", "d.jpg"))
    assert archive.outcomes() == {
        "a.jpg": "output_exists",
        "images/a.jpg": "inside_output",
        "b.jpg": "protected",
        "c.png": "output_exists",
        "d.jpg": "inside_output",
    }
    assert before == {name: (archive.photos / name).read_bytes() for name in before}
