"""A machine with several GPUs. torch's count of them and the model are stand-ins."""

import os
import subprocess
import sys

import pytest
import torch
from apache_beam.options.pipeline_options import DirectOptions

from archives import command
from dctshield_pipeline.local import gpus, launch, workers
from gpu_stand_ins import OnAGpu


@pytest.fixture
def machine(monkeypatch):
    def with_gpus(count, visible=None):
        monkeypatch.setattr(gpus, "_has_driver", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    return with_gpus


@pytest.mark.parametrize(
    ("device", "count", "visible", "wanted"),
    [
        ("auto", 3, None, ["0", "1", "2"]),
        ("cuda", 2, "5, 2", ["5", "2"]),
        ("auto", 2, "GPU-8932f937,GPU-d72c4106", ["GPU-8932f937", "GPU-d72c4106"]),
        ("auto", 1, "1,-1,0", ["1"]),  # CUDA stops at the first entry that names no GPU.
        ("auto", 0, "", []),
        ("auto", 0, "0,1", []),  # A build of torch for CPUs.
        ("cuda:1", 3, None, []),
        ("cpu", 3, None, []),
    ],
)
def test_which_gpus_are_used(machine, device, count, visible, wanted):
    machine(count, visible)
    assert gpus.gpus_for(device) == wanted


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("", (3, "multi_processing")),
        ("--direct_running_mode=multi_processing", (3, "multi_processing")),
        ("--direct_running_mode=multi_processing --direct_num_workers=6", (6, "multi_processing")),
        ("--direct_num_workers=2", (2, "multi_threading")),
    ],
)
def test_workers_that_the_user_has_chosen_stay(flags, wanted):
    options = launch.pipeline_options(flags.split())
    workers.spread_over(["0", "1", "2"], options)
    direct = options.view_as(DirectOptions)
    assert (direct.direct_num_workers, direct.direct_running_mode) == wanted


def test_each_gpu_gets_a_process_and_the_runner_stays_off_the_network(archive, machine):
    machine(2, "5,2")
    archive.add(*(f"{number}.jpg" for number in range(6)))
    printed = command("protect", archive.photos, "-o", archive.output, "--json", shield=OnAGpu)
    totals = printed.json["totals"]
    assert totals["protected"] == 6
    assert sorted(totals["devices"]) == ["cuda 2 of 2 at 127.0.0.1", "cuda 5 of 2 at 127.0.0.1"]


ONE_DIES = """
import sys
from dctshield_pipeline import cli
from dctshield_pipeline.local import launch
from gpu_stand_ins import KilledOnTheSecondGpu

launch.gpus_for = lambda device: ["0", "1"]
sys.exit(cli.main(sys.argv[1:], KilledOnTheSecondGpu))
"""


def test_a_killed_worker_ends_the_run(archive, machine):
    archive.add(*(f"{number}.jpg" for number in range(6)))
    words = [sys.executable, "-c", ONE_DIES, "protect", archive.photos, "-o", archive.output]
    ended = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 1
    assert "a worker process was killed" in ended.stderr.splitlines()[-1]
    assert "Traceback" not in ended.stderr
    assert "a worker process was killed" in command("status", archive.output).out
