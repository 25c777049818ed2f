"""Real processes, killed and interrupted."""

import collections
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from archives import command, files_in
from dctshield_pipeline import job
from dctshield_pipeline.local import launch
from dctshield_transforms import Run
from dctshield_transforms.archive.state.ledger import Ledger
from dctshield_transforms.archive.state.output import Output

# Runs the command, and signals itself just after the nth write or delete below a folder. It has no
# main guard, as users' scripts may not.
DRIVER = """
import itertools, os, signal, sys, threading
import stand_ins
from dctshield_pipeline.cli import main
from dctshield_transforms.storage import Store

number, method, folder, nth, *arguments = sys.argv[1:]
real, calls = getattr(Store, method), itertools.count(1)

def fatal(store, uri, *rest, **options):
    answer = real(store, uri, *rest, **options)
    if f"/out/{folder}" in uri and next(calls) == int(nth):
        os.kill(os.getpid(), int(number))
        threading.Event().wait()
    return answer

signal.signal(signal.SIGINT, signal.default_int_handler)
setattr(Store, method, fatal)
sys.exit(main(["protect", *arguments], stand_ins.PlainShield))
"""


def signalled(archive, number, *point):
    script = archive.output.parent / "driver.py"
    script.write_text(DRIVER)
    return subprocess.run(
        [sys.executable, script, *map(str, (int(number), *point)), *archive.arguments()],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=300,
    )


def recorded(archive):
    return {row.name: row for row in Ledger(Output.open(str(archive.output))).rows()}


def test_a_run_killed_at_any_point_loses_only_what_was_in_flight(
    archive, solver, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    names = [f"{number:02}.jpg" for number in range(30)]
    archive.add(*names)
    finished = {}
    points = [
        ("write", "images/", 5),  # A file whose record is still pending.
        ("write", "state/", 5),
        ("write", "current/", 3),  # A table beside the records that it holds.
        ("write", "results/", 1),
    ]
    for point in points:
        assert signalled(archive, signal.SIGKILL, *point).returncode == -signal.SIGKILL
        now = recorded(archive)
        assert finished.items() <= {name: row.computed_in for name, row in now.items()}.items()
        finished = {name: row.computed_in for name, row in now.items()}
        assert set(finished) == set(archive.images()) <= set(names)
        assert all(name.endswith(".parquet") for name in files_in(archive.output / "results"))
        if point[1] == "state/":
            assert 5 <= len(finished) < 30
            assert "died" in command("status", archive.output).out

    assert archive.protect().status == 0
    assert solver.take() == (0, 0)
    assert archive.outcomes("computed_in") == finished
    assert sorted(row["name"] for row in archive.current()) == names == list(archive.outcomes())
    assert command("verify", archive.output, "--json").json["sound"] == 30
    assert command("status", archive.output, "--json").json["unfinished_runs"] == []
    assert list(tmp_path.glob("dctshield-*")) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_exits_130_and_keeps_what_is_done(archive, number, tmp_path, monkeypatch):
    archive.add("a.jpg", "b.jpg")
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    ended = signalled(archive, number, "write", "images/", 1)
    assert list((tmp_path / "temporary").iterdir()) == []
    assert "was interrupted" in command("status", archive.output).out
    assert ended.returncode == 130
    assert "Interrupted" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert recorded(archive)


def test_overlapping_runs_each_give_a_whole_table(archive, solver):
    """A second run starts and ends while the first is in the middle of a photo."""
    archive.add("a.jpg", "b.jpg", "c.jpg")
    archive.add("slow.jpg", size=(40, 16))
    first = threading.Lock()
    states = []

    def overtake(photo):
        if photo.size[0] == 40 and first.acquire(blocking=False):
            states.extend(command("status", archive.output, "--json").json["unfinished_runs"])
            other = Run(input=archive.photos, output=archive.output, settings=settings)
            launch.run_locally(lambda p: job.build(p, other), launch.pipeline_options([]))

    settings = archive.settings()
    solver.before = overtake
    assert archive.protect().status == 0
    assert [state["state"] for state in states] == ["running"]
    tables = collections.Counter(path.parent for path in archive.output.glob("results/*/*"))
    assert list(tables.values()) == [1, 1]
    assert len(archive.rows()) == len(archive.current()) == 4
    for row in archive.current():
        digest = hashlib.sha256(Path(row["output_uri"]).read_bytes()).hexdigest()
        assert digest == row["output_sha256"]
