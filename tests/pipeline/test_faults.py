"""A bad photo fails alone; a fault that would hit every photo ends the run."""

import errno
import subprocess
import sys

import pytest

from archives import command, files_in
from dctshield import PhotoError, WorkerError
from dctshield_pipeline import job
from dctshield_pipeline.local import launch
from dctshield_transforms import Run
from dctshield_transforms.storage.local import LocalDisk
from quick_archives import ScriptedShield

MANY = [f"{number:02}.jpg" for number in range(45)]


def refuse(monkeypatch, method, code, applies):
    real = getattr(LocalDisk, method)

    def call(disk, path, *rest):
        if applies(path):
            raise OSError(code, errno.errorcode[code])
        return real(disk, path, *rest)

    monkeypatch.setattr(LocalDisk, method, call)


def assert_stopped(archive, printed, cause):
    assert printed.status == 1
    assert cause in printed.err.splitlines()[-1]
    assert "Traceback" not in printed.err
    assert files_in(archive.output / "results") == files_in(archive.output / "runs") == []


def test_many_bad_rows_are_not_a_fault(archive, solver, monkeypatch):
    archive.add(*(f"locked/{name}" for name in MANY[:25]), *MANY[:14], "blocked/a.jpg")
    archive.add("odd.jpg", size=(40, 16))
    refuse(monkeypatch, "open", errno.EACCES, lambda path: "/photos/locked/" in path)
    refuse(monkeypatch, "write", errno.EACCES, lambda path: "/images/blocked/" in path)
    solver.before = lambda photo: 1 / (photo.size[0] - 40)
    printed = archive.protect("--json")
    assert printed.status == 3
    totals = printed.json["totals"]
    failures = {kind: failure["count"] for kind, failure in totals["failures"].items()}
    assert failures == {"forbidden": 25, "unwritable": 1, "internal": 1}
    assert (totals["protected"], totals["new_failures"]) == (14, 27)
    assert archive.images() == MANY[:14]


@pytest.mark.parametrize(
    ("method", "code", "place", "cause"),
    [
        ("write", errno.EACCES, "/out/images/", "cannot write to the output"),
        ("write", errno.ENOSPC, "/out/state/", "ENOSPC"),
        ("open", errno.EACCES, "/photos/", "none of the input's photos can be read"),
    ],
)
def test_storage_that_fails_for_all_stops_the_run(
    archive, solver, monkeypatch, method, code, place, cause
):
    archive.add(*MANY)
    refuse(monkeypatch, method, code, lambda path: place in path)
    assert_stopped(archive, archive.protect("--batch-size", "1"), cause)
    assert solver.solved < len(MANY) / 2
    [run] = command("status", archive.output, "--json").json["unfinished_runs"]
    assert run["state"] == "died"
    assert cause in run["error"]


def test_an_archive_that_is_not_there_stops_the_run_before_any_write(archive):
    printed = archive.protect(source=archive.manifest(*MANY))
    assert_stopped(archive, printed, "none of the input's photos can be reached")
    assert not archive.output.exists()


def test_no_model_stops_the_run(archive, solver, tmp_path):
    archive.add(*MANY)
    archive.vae = tmp_path / "empty"
    archive.vae.mkdir()
    assert_stopped(archive, archive.protect(), str(archive.vae))
    assert solver.loads == 1


@pytest.mark.parametrize(
    "error", [WorkerError("CUDA error: launch failure"), PhotoError("non_finite", "NaN loss")]
)
def test_a_solver_that_fails_for_all_stops_the_run_and_blames_no_photo(archive, solver, error):
    def fail(photo):
        raise error

    archive.add(*MANY)
    solver.before = fail
    assert_stopped(archive, archive.protect(), str(error))
    assert files_in(archive.output / "state") == []


def test_a_dead_pipeline_of_ones_own_does_not_show_as_in_progress(quick):
    def fail(photo, settings):
        raise WorkerError("CUDA error: launch failure")

    def states():
        runs = command("status", quick.output, "--json").json["unfinished_runs"]
        return [run["state"] for run in runs]

    quick.add("a.jpg")
    quick.ratio, ScriptedShield.archive = fail, quick
    run = Run(input=quick.photos, output=quick.output, shield=ScriptedShield)
    with pytest.raises(WorkerError):
        launch.run_locally(lambda pipeline: job.build(pipeline, run), launch.pipeline_options([]))
    assert states() == ["died"]

    script = (
        "import sys; from dctshield_transforms import Run, archive\n"
        "output = archive.Output.open(sys.argv[1])\n"
        "archive.run_files.mark_running(output, Run(input='.', output='.'))"
    )
    subprocess.run([sys.executable, "-c", script, quick.output], check=True)
    assert states() == ["died", "died"]
