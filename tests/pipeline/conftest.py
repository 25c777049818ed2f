import pytest

from archives import Archive


@pytest.fixture
def archive(tmp_path, tiny_vae):
    return Archive(tmp_path, tiny_vae)
