"""An output of `schema_version` 1 must open and resume in every release. Never regenerate it."""

import json
from pathlib import Path

import samples
import stores
from archives import QUICK, command, files_in, picture
from dctshield_transforms.archive.ledger import Ledger
from dctshield_transforms.archive.output import Output
from dctshield_transforms.storage import Store

BUCKET = Path(__file__).parents[1] / "fixtures" / "schema_1"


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
    assert after["a.jpg"] == before["a.jpg"]
    assert after["a.jpg"].extra == {"id": "007"}
    assert after["late.jpg"].output_sha256 == before["late.jpg"].output_sha256
