import json
import math
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import samples
import tiny_models
from dctshield import Settings, Shield, WorkerError
from dctshield.evaluation.scene import as_tensor
from dctshield.models.diffusion import Denoiser
from dctshield.models.vae import Encoder
from dctshield.photos import read_photo
from dctshield.pixels import as_image

CPU = torch.device("cpu")


@pytest.fixture
def folders(tmp_path_factory):
    return tiny_models.folders(tmp_path_factory)


def latents(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("model", ["diffusion_model", "ip2p_model", "inpaint_model"])
def test_an_edit_follows_its_own_latent_and_seed_alone(folders, model):
    edit, batch = Denoiser(folders[model], CPU).edit, latents(2, 4, 5, 3).requires_grad_()
    together = edit(batch, [7, 8])
    (gradient,) = torch.autograd.grad(together[1].square().sum(), batch)
    assert together.shape == batch.shape
    assert gradient[1].any()
    assert not gradient[0].any()
    with torch.no_grad():
        torch.testing.assert_close(edit(batch[1:], [8]), together[1:], atol=1e-3, rtol=1e-3)
        assert not torch.allclose(edit(batch[1:], [9]), together[1:], atol=0.1)


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_a_perfect_unet_makes_no_error_and_edits_nothing(folders, tmp_path, prediction):
    """The noise and its removal are checked against diffusers' own schedule."""
    from diffusers import DDIMScheduler
    from diffusers.models.unets.unet_2d_condition import UNet2DConditionOutput

    model = shutil.copytree(folders["diffusion_model"], tmp_path / "model")
    config = model / "scheduler/scheduler_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"prediction_type": prediction}))
    schedule = DDIMScheduler.from_pretrained(model, subfolder="scheduler")
    denoiser, clean = Denoiser(str(model), CPU), latents(1, 4, 4, 4)

    def oracle(noisy, time, prompt):
        signal = schedule.alphas_cumprod[time]
        noise = (noisy - signal.sqrt() * clean) / (1 - signal).sqrt()
        velocity = schedule.get_velocity(clean, noise, torch.tensor([time]))
        return UNet2DConditionOutput(noise if prediction == "epsilon" else velocity)

    denoiser._unet = oracle
    assert denoiser.error(clean, torch.Generator().manual_seed(0)).abs().max() < 1e-3
    torch.testing.assert_close(denoiser.edit(clean, [0]), clean, atol=1e-3, rtol=0)


def test_the_diffusion_objective_pulls_the_edit_to_the_target(folders, tmp_path):
    model, photo = folders["diffusion_model"], samples.photo(size=(32, 32))
    settings = Settings(
        preset="fast",
        steps=6,
        epsilon=3,
        max_ratio=math.inf,
        objective="diffusion",
        diffusion_model=model,
        vae=samples.save_tiny_vae(tmp_path, scaling_factor=8),  # Well above the edit's own noise.
        tuning="off",
    )
    data = Shield(settings).protect(samples.encoded(photo)).data
    encoder, edit = Encoder(settings.families[0], CPU, tune=False), Denoiser(model, CPU).edit
    goal = encoder(torch.full((1, 3, 32, 32), 128.0))

    def distance(image):
        edits = edit(encoder(as_tensor(image, CPU)).expand(16, -1, -1, -1), range(16))
        return (edits - goal).square().mean()

    assert distance(as_image(read_photo(data, settings).pixels)) < 0.95 * distance(photo)


def test_a_model_that_does_not_fit_the_vae_stops_the_worker(folders, tmp_path):
    settings = Settings(
        objective="diffusion",
        diffusion_model=folders["diffusion_model"],
        vae=samples.save_tiny_vae(tmp_path, latent_channels=16),
        tuning="off",
    )
    with pytest.raises(WorkerError, match=r"takes latents of 4 channels.*gives 16"):
        Shield(settings).protect(samples.encoded(samples.photo(size=(32, 32))))


def test_a_model_that_cannot_be_used_names_the_cause(folders, tmp_path):
    with pytest.raises(WorkerError, match=f"cannot load {tmp_path}: .*config"):
        Denoiser(str(tmp_path), CPU)
    with pytest.raises(WorkerError, match="not of the Stable Diffusion"):
        Denoiser(folders["upscale_model"], CPU)
    model = shutil.copytree(folders["diffusion_model"], tmp_path / "model")
    (weights,) = (model / "unet").glob("*.safetensors")
    save_file({k: v.clone() for k, v in load_file(weights).items() if k != "conv_in.bias"}, weights)
    with pytest.raises(WorkerError, match="do not both have conv_in"):
        Denoiser(str(model), CPU)
