"""The whole archive job through Beam's portable job API, on two external worker processes."""

import json
from pathlib import Path

from archives import Archive, command

NAMES = [f"{number}.jpg" for number in range(8)]


def test_two_workers_share_the_job_and_a_rerun_does_nothing(isolated_python, tmp_path):
    archive = Archive(tmp_path, vae=None)
    archive.add(*NAMES, "cut.jpg")
    archive.truncate("cut.jpg")
    cluster = Path(__file__).with_name("portable_cluster.py")
    printed = isolated_python(cluster, "protect", archive.photos, "--output", archive.output)
    assert printed.splitlines()[-1] == "3 3"

    first, again = (json.loads(run.read_text()) for run in sorted(archive.output.glob("runs/*")))
    counts = [
        [run["totals"][count] for count in ("protected", "solved", "unchanged", "failed")]
        for run in (first, again)
    ]
    assert counts == [[8, 8, 0, 1], [0, 0, 8, 1]]
    assert len(first["totals"]["devices"]) == 2
    assert archive.images() == NAMES
    finished = (archive.output / "runs" / f"{first['run_id']}.json").stat().st_mtime_ns
    assert all(file.stat().st_mtime_ns <= finished for file in archive.output.glob("images/*"))
    assert command("verify", archive.output).status == 0
