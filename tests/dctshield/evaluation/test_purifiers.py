import io

import numpy as np
import pytest
import torch
from PIL import Image

import samples
import tiny_models
from dctshield import WorkerError
from dctshield.evaluation.models import Models
from dctshield.evaluation.purifiers import impress, load_purifier, noisy_upscale
from dctshield.evaluation.scene import Scene, as_tensor
from dctshield.models.loading import load_vae


@pytest.fixture
def purify(protocol):
    def run(text, scene):
        chosen = protocol(purifier=text)
        return load_purifier(chosen.purifiers[-1], Models(chosen, bytes))(scene)

    return run


def error(first, second):
    return np.sqrt(np.square(np.asarray(first, float) - np.asarray(second)).mean())


def test_none_changes_nothing(purify, scene):
    assert purify("none", scene) == scene


@pytest.mark.parametrize("quality", [65, 75, 85, 95])
def test_jpeg_is_a_real_one(purify, scene, quality):
    saved = Image.open(io.BytesIO(samples.encoded(scene.image, "JPEG", quality=quality)))
    assert error(purify(f"jpeg{quality}", scene).image, saved) == 0


def test_resize_halves_the_image_and_its_mask(purify, scene):
    small = purify("resize", scene)
    assert small.image == scene.image.resize((24, 16), Image.Resampling.LANCZOS)
    assert small.mask.getbbox() == (0, 0, 12, 16)


def test_crop_takes_the_papers_64_pixels_from_the_image_and_its_mask(purify):
    inside = Image.new("L", (512, 512))
    inside.paste(255, (64, 64, 448, 448))
    inside.paste(0, (64, 64, 67, 448))
    cropped = purify("crop", Scene(inside.convert("RGB"), inside))
    assert cropped.image.size == (512, 512)
    assert cropped.mask.getbbox() == (4, 0, 512, 512)
    assert np.asarray(cropped.image)[:, 8:].min() == 255


def test_noise_has_its_sigma_and_is_the_same_for_clean_and_protected(purify):
    dark, light = (Scene(Image.new("RGB", (64, 64), (level,) * 3)) for level in (100, 110))
    noise = np.asarray(purify("noise", dark).image) - 100.0
    assert noise.std() == pytest.approx(0.05 * 255, rel=0.03)
    assert np.abs(np.asarray(purify("noise", light).image) - 110.0 - noise).mean() < 0.01
    unrelated = np.asarray(dark.control(light.image)) - 100.0
    assert abs(np.corrcoef(noise.ravel(), unrelated.ravel())[0, 1]) < 0.05


def test_advclean_removes_fine_noise_and_keeps_an_edge(purify):
    edge = np.full((32, 32, 3), 60)
    edge[:, 16:] = 190
    noisy = (edge + np.random.default_rng(0).integers(-3, 4, edge.shape)).astype(np.uint8)
    cleaned = purify("advclean", Scene(Image.fromarray(noisy))).image
    assert error(cleaned, edge) < error(noisy, edge) / 2


def test_impress_lowers_the_reconstruction_error(purify, scene, tiny_vae, monkeypatch):
    tiny_models.with_random_backbones(monkeypatch)
    vae = load_vae(tiny_vae)

    def loss(image):
        pixels = as_tensor(image, vae.device) / 127.5 - 1
        return (vae.decode(vae.encode(pixels).latent_dist.mean).sample - pixels).square().mean()

    assert loss(purify("impress:steps=10", scene).image) < 0.95 * loss(scene.image)


def test_impress_is_held_back_by_its_perceptual_term(scene, tiny_vae):
    vae = load_vae(tiny_vae)
    free, held = (
        impress(scene, vae, lambda a, b, w=weight: w * torch.dist(a, b), 8).image
        for weight in (0, 100)
    )
    assert error(held, scene.image) < error(free, scene.image) / 2


def test_impress_never_runs_without_lpips(purify, scene, monkeypatch):
    tiny_models.without_torchvision(monkeypatch)
    with pytest.raises(WorkerError, match=r"dctshield\[perceptual\]"):
        purify("impress", scene)


def test_upscaling_repaints_a_noised_image_and_shrinks_it_back(purify, models):
    grey, calls = Scene(Image.new("RGB", (24, 16), (128,) * 3), prompt="a cat"), []

    def upscaler(**arguments):
        calls.append((arguments, models.pipeline("upscale")(**arguments)))
        return calls[0][1]

    result = noisy_upscale(grey, upscaler, steps=2).image
    ((arguments, output),) = calls
    assert error(arguments["image"], grey.image) == pytest.approx(25.5, rel=0.1)
    assert (arguments["noise_level"], arguments["prompt"]) == (320, "")
    assert (output.images.shape[2:], result.size) == ((64, 96), (24, 16))
    assert purify("upscale:steps=2", grey).image == result
