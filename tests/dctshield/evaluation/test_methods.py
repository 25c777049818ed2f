"""Each method lowers its own loss, measured here apart from its code, and keeps its budget."""

import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image

import samples
from dctshield import PhotoError, WorkerError
from dctshield.checks import fidelity
from dctshield.evaluation.baselines import stripes
from dctshield.evaluation.methods import load_method
from dctshield.evaluation.models import Models
from dctshield.evaluation.scene import as_tensor
from dctshield.jpeg.tables import tables
from dctshield.presets import PRESETS


@pytest.fixture
def protect(protocol, models):
    def run(text, scene, **changes):
        method = load_method(protocol(method=text).methods[0], models)
        return (dataclasses.replace(method, **changes) if changes else method)(scene, lambda *_: 0)

    return run


@pytest.fixture
def whole(scene):
    return dataclasses.replace(scene, mask=None)


def latent(models, image):
    return models.encoder(as_tensor(image, models.device))


def change(first, second):
    return np.asarray(first, int) - np.asarray(second)


def denoising_loss(models, image, scene, draws):
    """Over the same timesteps and noises as a method of that many steps has met."""
    unet = models.denoiser(models.protocol.options.diffusion_model)
    generator, latents = scene.generator("method"), latent(models, image)
    return sum(unet.error(latents, generator).square().mean() for _ in range(draws))


@pytest.mark.parametrize("name", [*sorted(set(PRESETS) - {"scramble"}), "photoguard"])
def test_encoder_attacks_shrink_the_latent_more_than_their_control(protect, models, scene, name):
    scene = scene if name == "paper-mask" else dataclasses.replace(scene, mask=None)
    protected = protect(f"{name}:steps=8", scene)
    clean, own, noise = (
        latent(models, image)[..., :3].norm()
        for image in (scene.image, protected, scene.control(protected))
    )
    assert own < min(clean, noise)


@pytest.mark.parametrize("epsilon", [0.8, 1.4])
def test_a_swept_preset_fills_its_fractional_budget_and_no_more(protect, whole, epsilon):
    from scipy.fft import dctn

    flat = whole.showing(Image.new("L", (32, 32), 128))
    image = protect(f"paper:quality=80,epsilon={epsilon},step_size=2,steps=3", flat)
    blocks = change(image, flat.image).reshape(4, 8, 4, 8).swapaxes(1, 2)
    levels = dctn(blocks, axes=(2, 3), norm="ortho") / np.asarray(tables(80)[0])
    assert np.abs(levels[..., 2:, 2:]).max() == pytest.approx(epsilon, abs=0.1)


@pytest.mark.parametrize("name", ["photoguard", "advdm", "mist", "sds", "diffusionguard"])
def test_baselines_fill_their_budget_inside_the_mask_only(protect, scene, name):
    moved = np.abs(change(protect(f"{name}:epsilon=2,steps=4", scene), scene.image))
    assert moved[:, :24].max() == 2
    assert not moved[:, 24:].any()


def test_advdm_raises_the_denoising_loss_and_sds_walks_against_the_error(protect, models, whole):
    attacked = protect("advdm:steps=6", whole)
    assert denoising_loss(models, attacked, whole, 6) > denoising_loss(
        models, whole.image, whole, 6
    )
    clean = latent(models, whole.image)
    unet = models.denoiser(models.protocol.options.diffusion_model)
    error = unet.error(clean, whole.generator("method"))
    moved = latent(models, protect("sds:steps=1", whole)) - clean
    assert torch.cosine_similarity(moved.flatten(), error.flatten(), 0) < -0.3


def test_mist_nears_its_target_and_raises_the_denoising_loss(protect, models, whole):
    other = samples.photo("coffee", whole.image.size)
    to_stripes, to_other = (protect("mist:steps=6", whole, target=t) for t in (None, other))

    def distance(image, target):
        return (latent(models, image) - latent(models, target)).norm()

    assert distance(to_other, other) < distance(to_stripes, other)
    assert distance(to_stripes, stripes(other.size)) < distance(to_other, stripes(other.size))
    assert denoising_loss(models, to_other, whole, 6) > denoising_loss(
        models, whole.image, whole, 6
    )


def test_diffusionguard_raises_the_first_predicted_noise(protect, models, scene):
    unet = models.denoiser(models.protocol.options.inpaint_model)
    repaint = 1 - scene.subject(models.device)[..., ::8, ::8].expand(64, -1, -1, -1)

    def noise(image):
        kept = Image.composite(image, Image.new("RGB", image.size, (128,) * 3), scene.mask)
        latents = latent(models, kept).expand(64, -1, -1, -1)
        return unet.first_noise(latents, repaint, torch.Generator().manual_seed(0)).norm()

    assert noise(protect("diffusionguard:steps=16", scene)) > noise(scene.image)


def test_diffusionguard_refuses_a_model_that_does_not_inpaint(protocol, models):
    wrong = protocol(method="diffusionguard", inpaint_model=models.protocol.options.ip2p_model)
    with pytest.raises(WorkerError, match="needs an inpainter"):
        load_method(wrong.methods[0], Models(wrong, bytes))


def test_a_baseline_refuses_what_memory_cannot_hold(protect, whole, monkeypatch):
    monkeypatch.setattr("dctshield.devices.free_memory", lambda device: 1000)
    with pytest.raises(PhotoError, match="--max-side"):
        protect("photoguard", whole)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("amount", [1, 25])
def test_the_control_has_the_methods_psnr_and_region(scene, mode, amount):
    scene = scene.showing(scene.image.convert(mode))
    protected = Image.composite(scene.image.point(lambda v: v + amount), scene.image, scene.mask)
    noisy = scene.control(protected)
    own, noise = (fidelity.psnr(*map(samples.planes, (scene.image, i))) for i in (protected, noisy))
    assert noise == pytest.approx(own, abs=0.02)
    assert not change(noisy, scene.image)[:, 24:].any()
    assert np.abs(change(noisy, protected)).mean() > amount / 4
