import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from PIL import Image

import samples
import tiny_models
from dctshield import Settings, Shield
from dctshield.evaluation.bench import Bench
from dctshield_pipeline.cli import main


@pytest.fixture
def evaluate(tmp_path, tiny_vae, tmp_path_factory, monkeypatch):
    tiny_models.without_torchvision(monkeypatch)
    models = [f"--{name}={path}" for name, path in tiny_models.folders(tmp_path_factory).items()]
    shared = [f"--output={tmp_path / 'out'}", f"--vae={tiny_vae}", "--steps=2", "--tuning=off"]
    return lambda source, *options: main(["evaluate", str(source), *shared, *models, *options])


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for name in ("astronaut", "coffee"):
        samples.photo(name, (48, 48)).save(folder / f"{name}.png")
    return folder


def table(path):
    return pq.read_table(path).to_pylist(maps_as_pydicts="strict")


def test_a_manifest_gives_rows_tables_and_plots(evaluate, photos, tmp_path, tiny_vae, capsys):
    Image.new("L", (48, 48), 255).crop((-16, 0, 32, 48)).save(photos / "mask.png")
    (photos / "cut.png").write_bytes((photos / "coffee.png").read_bytes()[:300])
    shield = Shield(Settings(preset="fast", steps=1, vae=tiny_vae, tuning="off"))
    shield.protect(photos / "coffee.png").save(photos / "done.jpg", allow_weak=True)
    (photos / "list.csv").write_text(
        "uri,Prompt,mask_uri\nastronaut.png,a cat,mask.png\ncoffee.png,tea,\n"
        "gone.png,x,\ncut.png,x,\ndone.jpg,x,\n"
    )
    grid = ["--method=fast,photoguard", "--purifier=jpeg75,crop", "--editor=round-trip"]
    assert evaluate(photos / "list.csv", *grid, "--editor=inpaint:steps=2") == 3

    out = tmp_path / "out"
    rows = table(out / "results.parquet")
    failed = {row["manifest_row"]: row["error_kind"] for row in rows if row["status"] == "failed"}
    assert failed == {3: "missing", 4: "truncated", 5: "already_protected"}
    measured = [row for row in rows if row["status"] == "measured"]
    # Two methods and their controls: the noise, and three purifiers for each editor that applies.
    assert len(measured) == 4 * (1 + 3 * 2) + 4 * (1 + 3)
    assert {row["prompt"] for row in measured} == {"a cat", "tea"}
    assert all(row["lpips"] is None and "lpips" in row["not_measured"] for row in measured)

    key = {"method": "fast", "control": False, "purifier": "crop", "masked": False}
    ((row,), (mean,)) = (
        [row for row in found if key.items() <= row.items()]
        for found in (rows, table(out / "summary.parquet"))
    )
    assert (mean["photos"], mean["ssim"], mean["fid"]) == (1, row["ssim"], None)
    text = (out / "tables.md").read_text()
    assert f"| {row['ssim']:.3f} (" in text
    assert "| `fast` | 1 | n/m | n/m | " in text
    assert "## inpaint:steps=2, photos with a mask" in text
    assert "| Unprotected | 1 |" in text
    assert "- LPIPS (alex): `LPIPS needs the extra" in text
    for name in ("tradeoff", "jpeg", "purifiers"):
        assert Image.open(out / f"plots/{name}.png").size == (1200, 3 * 420)
    assert "1 truncated" in capsys.readouterr().out


def test_a_rerun_computes_only_what_has_changed(evaluate, photos, tmp_path, monkeypatch, capsys):
    calls, real = [], Bench.evaluate
    monkeypatch.setattr(Bench, "evaluate", lambda *args: calls.append(1) or real(*args))
    monkeypatch.setattr("dctshield_pipeline.evaluate.plots.PLOTS", {})
    options = ["--method=fast", "--purifier=none", "--metric=psnr", "--direct_num_workers=2"]

    def run(*more):
        assert evaluate(photos, *options, *more, "--json") == 0
        rows = table(tmp_path / "out/results.parquet")
        assert json.loads(capsys.readouterr().out)["rows"] == {"measured": len(rows)}
        return [row for row in rows if "coffee" in row["source_uri"]], len(rows)

    first = run()
    samples.photo("rocket", (48, 48)).save(photos / "astronaut.png")
    assert (run(), len(calls)) == (first, 3)
    assert (run("--seed=1", "--sample=1")[1], len(calls)) == (4, 4)


def test_rows_reach_another_process_and_no_photo_means_no_figure(evaluate, tmp_path):
    (tmp_path / "list.txt").write_text("a.jpg\nb.jpg\nc.jpg\n")
    assert (
        evaluate(tmp_path / "list.txt", "--sample=2", "--direct_running_mode=multi_processing") == 3
    )
    assert [row["error_kind"] for row in table(tmp_path / "out/results.parquet")] == ["missing"] * 2
    assert "No photo could be evaluated" in (tmp_path / "out/tables.md").read_text()
    assert not (tmp_path / "out/plots").exists()


def test_a_model_that_is_missing_stops_the_run(evaluate, photos, tmp_path, capsys):
    assert evaluate(photos, "--editor=ip2p", f"--ip2p-model={photos}") == 1
    assert f"dctshield: error: cannot load {photos}" in capsys.readouterr().err
    assert not json.loads((tmp_path / "out/evaluation.json").read_text())["finished"]


def test_a_folder_with_other_files_is_left_alone(evaluate, photos, tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/tables.md").write_text("mine")
    assert evaluate(photos) == 2
    assert "a folder of its own" in capsys.readouterr().err
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]


def test_without_the_extra_the_command_names_it(evaluate, photos, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert evaluate(photos) == 2
    assert "pip install 'dctshield[evaluate]'" in capsys.readouterr().err


def test_help_and_the_graph_need_no_torch():
    script = """
import sys
sys.modules["torch"] = sys.modules["matplotlib"] = None
from dctshield_pipeline.cli import main
assert main(["evaluate", "--help"]) == 0 and "apache_beam" not in sys.modules
import apache_beam
from dctshield import Settings
from dctshield.evaluation.request import EvaluationOptions
from dctshield.evaluation.protocol import Protocol
from dctshield_pipeline.evaluate import graph
from dctshield_transforms.archive.model.run import Run
pipeline = apache_beam.Pipeline("FnApiRunner")
protocol = Protocol(EvaluationOptions(protocol="paper"), Settings())
graph.build(pipeline, Run(input="in", output="out"), protocol)
pipeline.to_runner_api()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--protocol" in done.stdout
