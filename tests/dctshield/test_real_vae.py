"""Protection itself, which only the real VAE can show. It is measured here with stock diffusers."""

import io
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL
from PIL import Image

import samples
from dctshield import Settings, Shield
from dctshield.checks.protection import Checker
from dctshield.jpeg.levels import levels_of, pixels_of
from dctshield.pixels import as_image, as_pixels
from dctshield.settings import DEFAULT_VAE, DEFAULT_VAE_REVISION
from dctshield.views.draw import Views


@pytest.fixture(scope="module")
def shield():
    return Shield(Settings(edit_range="48-64", steps=24))


@pytest.fixture(scope="module")
def drop():
    vae = AutoencoderKL.from_pretrained(DEFAULT_VAE, revision=DEFAULT_VAE_REVISION)

    def between(*images):
        pixels = torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1
        with torch.no_grad():
            before, after = vae.encode(pixels).latent_dist.mean.flatten(1).norm(dim=1)
        return 1 - float(after / before)

    return between


def test_fast_beats_random_levels_threefold_and_reports_the_true_ratio(shield, drop):
    images = [samples.photo(name) for name in ("astronaut", "chelsea", "coffee")]
    with ThreadPoolExecutor() as pool:
        results = list(
            pool.map(lambda i: shield.protect(samples.encoded(i), preset="fast"), images)
        )
    generator = torch.Generator().manual_seed(0)
    drops, controls = [], []
    for image, result in zip(images, results, strict=True):
        drops.append(drop(image, Image.open(io.BytesIO(result.data))))
        assert result.latent_ratio == pytest.approx(1 - drops[-1], abs=0.01)
        noisy = [
            alpha + 2 * torch.randint(2, alpha.shape, generator=generator) - 1
            for alpha in levels_of(as_pixels(image), 95)
        ]
        controls.append(drop(image, as_image(pixels_of(noisy, 95, image.size))))
    assert mean(drops) >= 3 * max(mean(controls), 0.05)


def test_robust_holds_through_a_resize_and_recompression_where_noise_does_not(shield, drop):
    image = samples.photo("chelsea", (192, 144))
    result = shield.protect(samples.encoded(image))
    noise = np.random.default_rng(0).normal(0, 255 / 10 ** (result.psnr / 20), (144, 192, 3))
    control = np.clip(as_pixels(image) + noise, 0, 255).astype(np.uint8)

    def edited(source):
        small = source.resize((64, 48), Image.Resampling.LANCZOS)
        return Image.open(io.BytesIO(samples.encoded(small, "JPEG", quality=75)))

    held = drop(edited(image), edited(Image.open(io.BytesIO(result.data))))
    assert held >= 3 * max(drop(edited(image), edited(as_image(control))), 0.02)
    checker = Checker(
        as_pixels(image), None, Views("edits", image.size, (48, 64), 0), shield.solver
    )
    assert checker.latent_ratio(control) > shield.settings.recipe.max_ratio
