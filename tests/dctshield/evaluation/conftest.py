import pytest
from PIL import Image

import samples
import tiny_models
from dctshield import Settings
from dctshield.evaluation.models import Models
from dctshield.evaluation.protocol import Protocol
from dctshield.evaluation.request import EvaluationOptions
from dctshield.evaluation.scene import Scene


@pytest.fixture(scope="session")
def protocol(tmp_path_factory, tiny_vae):
    """Makes protocols on the tiny models."""

    def make(steps=None, **options):
        options = {"metric": "psnr", **tiny_models.folders(tmp_path_factory), **options}
        settings = Settings(vae=tiny_vae, steps=steps, device="cpu", tuning="off")
        return Protocol(EvaluationOptions(**options), settings)

    return make


@pytest.fixture(scope="session")
def models(protocol):
    return Models(protocol(), read=bytes)


@pytest.fixture
def scene():
    """48 × 32 pixels, with the subject in the left half."""
    mask = Image.new("L", (48, 32))
    mask.paste(255, (0, 0, 24, 32))
    return Scene(samples.photo(size=(48, 32)), mask, "a cat", seed=3)
