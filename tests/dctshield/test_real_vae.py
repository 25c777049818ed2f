"""Protection itself, which only the real VAE can show. It is measured here with stock diffusers."""

import io
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL
from PIL import Image, ImageEnhance, ImageFilter

import samples
from benchmarks.meter import Meter
from benchmarks.photos import noisy
from dctshield import Settings, Shield
from dctshield.checks.control import with_noise
from dctshield.copies import Copy
from dctshield.jpeg.levels import levels_of, planes_of
from dctshield.jpeg.writer import write_jpeg
from dctshield.models.families import DEFAULT_VAE, FAMILIES
from dctshield.pixels import as_pixels


@pytest.fixture(scope="module")
def shield():
    return Shield(Settings(edit_range="48-64", steps=16))


@pytest.fixture(scope="module")
def drop():
    vae = AutoencoderKL.from_pretrained(DEFAULT_VAE, revision=FAMILIES["sd15"].revision)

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
        moved = [
            alpha + 2 * torch.randint(2, alpha.shape, generator=generator) - 1
            for alpha in levels_of(samples.planes(image), 95)
        ]
        controls.append(drop(image, samples.image_of(planes_of(moved, 95, image.size))))
    assert mean(drops) >= 3 * max(mean(controls), 0.05)


@pytest.fixture(scope="module")
def cat(shield):
    image = samples.photo("chelsea", (128, 96))
    return image, shield.protect(samples.encoded(image))


def saved(image, kind, **options):
    return Image.open(io.BytesIO(samples.encoded(image, kind, **options)))


def test_robust_holds_through_a_site_and_an_editor_where_noise_does_not(cat, drop):
    image, result = cat
    control = noisy(image, result.psnr)

    def edited(source):
        return saved(source, "JPEG", quality=75).resize((64, 48), Image.Resampling.LANCZOS)

    held = drop(edited(image), edited(Image.open(io.BytesIO(result.data))))
    assert held >= 3 * max(drop(edited(image), edited(control)), 0.02)
    assert not result.weak


@pytest.mark.parametrize(
    ("of_output", "treat", "kind", "protected"),
    [
        (True, Image.Image.copy, "PNG", True),
        (True, Image.Image.copy, "JPEG", True),
        (True, lambda image: image.filter(ImageFilter.GaussianBlur(4)), "PNG", False),
        (False, Image.Image.copy, "PNG", False),
        (False, lambda image: noisy(image, 30), "PNG", False),
        (False, lambda image: image.filter(ImageFilter.GaussianBlur(2)), "WEBP", False),
        (False, lambda image: ImageEnhance.Contrast(image).enhance(0.6), "JPEG", False),
    ],
    ids=["stripped", "JPEG", "blurred", "source", "noise", "blurred source", "faded source"],
)
def test_only_a_copy_that_keeps_the_protection_passes(
    shield, cat, of_output, treat, kind, protected
):
    image, result = cat
    served = treat(Image.open(io.BytesIO(result.data)) if of_output else image)
    copy = Copy.read(samples.encoded(served, kind), samples.encoded(image))
    assert copy.measure(shield).protected == protected


def test_a_mask_protects_its_subject_and_leaves_the_rest(shield, cat, drop):
    image, mask = cat[0], np.zeros((96, 128), bool)
    mask[:, :64] = True
    result = shield.protect(image, mask)
    output = Image.open(io.BytesIO(result.data))
    control = samples.image_of(with_noise(samples.planes(image), result.psnr, torch.tensor(mask)))

    def subject(source):
        return source.resize((64, 48), Image.Resampling.LANCZOS).crop((0, 0, 32, 48))

    held = drop(subject(image), subject(output))
    assert held >= 3 * max(drop(subject(image), subject(control)), 0.02)
    assert not result.weak
    plain = Image.open(io.BytesIO(write_jpeg(levels_of(samples.planes(image), 95), 95, image.size)))
    assert np.array_equal(as_pixels(output)[:, 66:], as_pixels(plain)[:, 66:])


def test_scramble_spoils_the_round_trip_of_a_face_where_noise_does_not(shield):
    image = samples.photo("astronaut", (512, 512)).crop((160, 48, 288, 176))
    result = shield.protect(image, preset="scramble")
    meter = Meter(DEFAULT_VAE, torch.device("cpu"))
    source, file, control = (
        photo.resize((48, 48), Image.Resampling.LANCZOS)
        for photo in (image, Image.open(io.BytesIO(result.data)), noisy(image, result.psnr))
    )
    lost = meter.likeness_lost(source, file)
    assert lost >= 3 * max(meter.likeness_lost(source, control), 0.02)
    assert result.likeness < result.control_likeness


def test_the_tuned_form_of_the_real_encoder_passes_its_check(shield):
    assert "plain" not in shield.form
