"""Keeps every test off the cloud, and provides the models and photos that tests share."""

import os

os.environ.update(
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
)

import pytest
from hypothesis import settings

import samples
import stand_ins

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_vae(tmp_path_factory):
    """The folder of a small random encoder: good for plumbing, and for nothing else."""
    return samples.save_tiny_vae(tmp_path_factory.mktemp("vae"))


@pytest.fixture
def solver():
    """Counts what `stand_ins.WatchedShield` does in this process. `archives.command` uses it."""
    stand_ins.WatchedShield.log = stand_ins.SolverLog()
    yield stand_ins.WatchedShield.log
    stand_ins.WatchedShield.log = None
