"""The outputs of earlier releases must open and resume in every later one.

Each has a takedown and a run that never ended. Never make them again.
"""

import json
import re
import shutil
from pathlib import Path

import duckdb
import pytest
from PIL import Image

import samples
import stores
from archives import QUICK, command, files_in, picture
from dctshield_transforms.archive.state.ledger import Ledger
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.storage import Store
from deployment import loopback_only
from quick_archives import ScriptedShield, caption_in, seed_in

BUCKET = Path(__file__).parents[1] / "fixtures" / "schema_1"
OUTPUT = "gs://photos/output"


def test_it_opens():
    state = command("status", BUCKET / "output", "--json").json
    assert state["photos"] == {"protected": 3, "weak": 0, "failed": 1}
    assert state["last_run"]["totals"]["rows"] == 4
    assert len(state["unfinished_runs"]) == 1
    verified = command("verify", BUCKET / "output", "--json").json
    assert (verified["sound"], verified["problems"]) == (3, {})


def test_it_resumes(tiny_vae, solver, tmp_path, monkeypatch):
    (tmp_path / "tiny-vae").symlink_to(tiny_vae)
    monkeypatch.chdir(tmp_path)
    with stores.gcs() as gcs:
        store, options = Store(gcs.options), json.dumps(gcs.options)
        for name in files_in(BUCKET):
            store.write(f"gs://photos/{name}", (BUCKET / name).read_bytes())
        ledger = Ledger(Output.open("gs://photos/output", store))
        before = {row.name: row for row in ledger.rows()}
        manifest = "gs://photos/archive/photos.csv"
        store.write(manifest, store.read(manifest) + b"late.jpg,,11\nnew.jpg,,12\n")
        store.write("gs://photos/archive/new.jpg", samples.encoded(picture(9), "JPEG"))
        printed = command(
            *("protect", manifest, "--output", "gs://photos/output", "--vae", "tiny-vae", *QUICK),
            *("--source-storage-options", options, "--output-storage-options", options, "--json"),
        )
        after = {row.name: row for row in ledger.rows()}
    assert printed.status == 3, printed.err
    totals = printed.json["totals"]
    assert [totals[key] for key in ("unchanged", "protected", "failed", "skipped")] == [3, 1, 1, 1]
    assert solver.take() == (1, 1)
    assert set(after) == {*before, "new.jpg"}
    assert after["a.jpg"].output_sha256 == before["a.jpg"].output_sha256
    assert after["new.jpg"].picture_sha256
    assert after["a.jpg"].extra == {"id": "007"}
    assert after["late.jpg"].output_sha256 == before["late.jpg"].output_sha256


@pytest.fixture
def stored(quick, tmp_path):
    """The stored archive of schema 1 and its output, moved to this disk."""
    shutil.copytree(BUCKET / "archive", tmp_path / "photos", dirs_exist_ok=True)
    shutil.copytree(BUCKET / "output", tmp_path / "out")
    archive = quick
    archive.vae, archive._seed = "tiny-vae", 10  # New pictures are none of the stored ones.
    # A run asks whether the sources are still in their old bucket, which is empty here.
    with stores.gcs() as gcs, loopback_only():
        moved = "--source-root", archive.photos, "--source-storage-options", json.dumps(gcs.options)
        archive.run = lambda *options: archive.protect(
            *moved, *options, source=archive.photos / "photos.csv"
        )
        yield archive


def test_the_queries_in_the_docs_read_old_and_new_tables_together(stored, monkeypatch):
    stored.add("new.jpg")
    stored.photos.joinpath("photos.csv").write_text("uri,sku\nnew.jpg,9\n")
    assert stored.run().status == 0
    assert stored.outcomes() == {"new.jpg": "protected"}
    monkeypatch.chdir(stored.output.parent)
    page = (Path(__file__).parents[2] / "docs/results.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    with duckdb.connect() as database:  # Other tests use the default connection.
        names["database"] = database
        exec(code.replace("duckdb.sql", "published = database.sql"), names)
        assert sorted(str(row[-1]) for row in names["published"].fetchall()) == ["9", *["None"] * 3]
        assert len(database.sql("select * from 'out/current/*.parquet'").fetchall()) == 5
    assert names["every_run"].num_rows == 5
    assert stored.problems() == {}


def test_its_settings_and_pictures_are_worked_out(stored):
    refused = stored.run("--steps", "3")
    assert "--steps (was 2, now 3) would replace 2 published files" in refused.err

    stored.caption("a.jpg", "new caption")
    stored.rename("withdrawn.jpg", "back.jpg")
    with stored.photos.joinpath("photos.csv").open("a") as manifest:
        manifest.write("back.jpg,,11\nlate.jpg,,12\n")
    stored.run("--metadata", "all", "--reprotect")
    assert (stored.outcomes()["back.jpg"], stored.take()) == ("taken_down", (0, 0))
    assert caption_in(stored.published()["a.jpg"]) == "new caption"


def test_an_edit_of_one_pixel_is_told_from_new_metadata(stored):
    with Image.open(stored.photos / "trip/b.png") as image:
        red, green, blue = image.getpixel((3, 3))
        image.putpixel((3, 3), (red ^ 1, green, blue))
        image.save(stored.photos / "trip/b.png")
    stored.run()
    assert stored.take() == (1, 1)


def test_it_recovers_from_a_row_that_held_no_valid_values(stored):
    [record] = stored.output.glob("state/*/*.json")
    bad = {"manifest_row": "A006", "extra": {"price": 9.5, "note": None}}
    record.write_text(json.dumps(json.loads(record.read_text()) | bad))
    assert stored.run().status == 3
    [row] = [row for row in stored.current() if row["name"] == "late.jpg"]
    assert dict(row["extra"]) == {"price": "9.5", "manifest_row": "A006"}
    assert stored.take() == (0, 0)


@pytest.mark.parametrize("pattern", ["current/*", "state/*/*", "takedowns/*", "dctshield.json"])
def test_a_damaged_file_is_named(stored, pattern):
    path = min(stored.output.glob(pattern))
    path.write_bytes(path.read_bytes()[:40])
    printed = command("verify", stored.output)
    assert (printed.status, printed.err.count("\n")) == (1, 1)
    assert f"{path} is damaged" in printed.err


@pytest.fixture
def second(quick):
    """The output of schema 2 in its bucket, and a function that runs a command on it."""
    bucket = BUCKET.with_name("schema_2")
    with stores.gcs() as gcs, loopback_only():
        store, options = Store(gcs.options), json.dumps(gcs.options)
        for name in files_in(bucket):
            store.write(f"gs://photos/{name}", (bucket / name).read_bytes())

        def run(*words):
            ScriptedShield.archive = quick
            sides = ("--source-storage-options", options, "--output-storage-options", options)
            printed = command(*words, *sides, "--json", shield=ScriptedShield)
            assert printed.status in (0, 3), printed.err
            files = (entry.uri for entry in store.files(f"{OUTPUT}/images"))
            return printed.json, {u.partition("/images/")[2]: seed_in(store.read(u)) for u in files}

        yield store, run


@pytest.mark.parametrize("cache", [True, False])
def test_schema_2_resumes_and_finishes_what_its_killed_runs_began(second, quick, cache):
    store, run = second
    for entry in [] if cache else list(store.files(f"{OUTPUT}/pictures")):
        store.delete(entry.uri)
    manifest = "gs://photos/archive/photos.csv"
    store.write("gs://photos/archive/back.jpg", store.read("gs://photos/archive/withdrawn.jpg"))
    store.write(manifest, store.read(manifest) + b"back.jpg,,12,\n")
    for _ in range(2):  # Its choice to keep files of other settings holds, so nothing stops a run.
        summary, seeds = run("protect", manifest, "-o", OUTPUT, "--vae", "tiny-vae", *QUICK)
        assert seeds == {"x/a.jpg": 0, "trip/b.png": 3, "final.jpg": 5}
        assert [summary["totals"][key] for key in ("unchanged", "failed", "skipped")] == [3, 1, 2]
    assert quick.take() == (0, 0)
    assert run("verify", OUTPUT)[0]["problems"] == {}
    assert Output.open(OUTPUT, store).schema_version == 3


def test_a_takedown_reaches_what_a_killed_run_of_schema_2_left_unrecorded(second):
    store, run = second
    store.write("gs://photos/archive/more.txt", b"a.jpg\n")
    _, seeds = run("prune", OUTPUT, "--takedown", "gs://photos/archive/more.txt", "--yes")
    assert 0 not in seeds.values()
