"""Dataflow's jobs, built with the launcher's dependencies alone and run in fresh processes.

.ci/check-infra installs those dependencies and names their interpreter in LAUNCHER_PYTHON.
"""

import json
import os
import shutil
import subprocess
import sysconfig

import pytest

import deployment
import samples
import stores
from dctshield import Settings
from dctshield.models.families import FAMILIES
from dctshield.photos import is_marked
from deployment import PARAMETERS, ROOT


@pytest.fixture
def machine(tmp_path, tiny_vae):
    """Runs stand_in_machine.py outside the checkout, with the hub offline and a VAE cached."""
    family = FAMILIES["sd15"]
    cached = f"models/hub/models--{family.model.replace('/', '--')}/snapshots/{family.revision}"
    shutil.copytree(tiny_vae, tmp_path / cached)
    for module in ("deployment.py", "infra/stand_in_machine.py"):
        (tmp_path / os.path.basename(module)).symlink_to(ROOT / "tests" / module)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": "models", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONPATH"] = str(tmp_path)

    def run(*words, status=0):
        command = [os.environ["LAUNCHER_PYTHON"], "-m", "stand_in_machine", *words]
        done = subprocess.run(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE)
        assert done.returncode == status, done.stderr.decode()
        return done.stderr.decode()

    return run


def test_the_launcher_builds_jobs_that_fresh_workers_run(machine):
    with_torch = sysconfig.get_path("purelib")
    with stores.gcs("archive") as emulator:
        buckets = deployment.stock(emulator, {"a.jpg": samples.encoded(samples.photo(), "JPEG")})
        endpoint = json.dumps(emulator.options)
        storage = {"source_storage_options": endpoint, "output_storage_options": endpoint}
        launches = [storage, storage | {"gpu": "none", "job_name": "on-cpus"}]
        machine("launch", *(json.dumps(overrides) for overrides in launches))

        # The check finds work and builds the GPU job, whose worker will not use its CPU.
        machine("work", "dctshield")
        assert "finds 0 CUDA devices" in machine("work", "dctshield-gpu", with_torch, status=1)
        assert not buckets.find(PARAMETERS["images_output"])

        machine("work", "on-cpus", with_torch)
        assert is_marked(buckets.cat(f"{PARAMETERS['images_output']}/a.jpg"))

        # Now the check finds nothing to do, and finishes its run without torch.
        machine("work", "dctshield")
        runs = sorted(buckets.ls(f"{PARAMETERS['output']}/runs"))
        quiet, worked = (json.loads(buckets.cat(run)) for run in runs)
    assert (worked["totals"]["protected"], quiet["totals"]["unchanged"]) == (1, 1)
    on_a_laptop = Settings(max_ratio=float(PARAMETERS["max_ratio"]), steps=int(PARAMETERS["steps"]))
    assert worked["settings_hash"] == on_a_laptop.settings_hash
