import pytest

import eager_beam
import quick_beam
from archives import Archive
from quick_archives import QuickArchive


@pytest.fixture
def archive(tmp_path, tiny_vae):
    return Archive(tmp_path, tiny_vae)


@pytest.fixture
def quick(tmp_path):
    """An archive whose runs need neither torch nor a runner. Those of `archive` use both."""
    with eager_beam.running():
        yield QuickArchive(tmp_path)


@pytest.fixture(autouse=True)
def quick_graphs():
    with quick_beam.remembering():
        yield
