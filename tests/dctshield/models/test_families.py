"""Each family's latent, against what its own diffusers pipeline prepares for its denoiser."""

import math
import types

import diffusers
import pytest
import torch
from torch.nn import functional

import samples
import tiny_models
from dctshield import Settings, Shield
from dctshield.models.families import FAMILIES
from dctshield.models.forms import response
from dctshield.models.latents import LatentMean
from dctshield.models.lean import make_lean
from dctshield.models.loading import load_vae
from dctshield.models.round_trip import RoundTrip
from dctshield.models.vae import Decoder, Encoder


@pytest.fixture(autouse=True)
def models(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DCTSHIELD_MODELS", tiny_models.families(tmp_path_factory))


def pipeline(name, vae):
    """A pipeline that has a VAE and nothing else."""
    kind = getattr(diffusers, name)
    found = types.SimpleNamespace(vae=vae, latent_channels=16, final_offload_hook=None)
    found.scheduler = types.SimpleNamespace(
        add_noise=lambda latents, *_: latents, scale_noise=lambda latents, *_: latents
    )
    found._patchify_latents = getattr(kind, "_patchify_latents", None)
    return kind, found


def img2img(name):
    def prepared(vae, images):
        kind, self = pipeline(name, vae)
        return kind.prepare_latents(self, images, torch.zeros(1), len(images), 1, None, "cpu")

    return prepared


def editor(name, before=lambda images: images, after=lambda latents: latents):
    def prepared(vae, images):
        kind, self = pipeline(name, vae)
        return after(kind._encode_vae_image(self, before(images), None))

    return prepared


ORACLES = {
    "sd15": img2img("StableDiffusionImg2ImgPipeline"),
    "sdxl": img2img("StableDiffusionXLImg2ImgPipeline"),
    "sd3": img2img("StableDiffusion3Img2ImgPipeline"),
    "flux1": editor("FluxKontextPipeline"),
    "flux2": editor("Flux2Pipeline", after=lambda latents: functional.pixel_shuffle(latents, 2)),
    "qwen": editor("QwenImageEditPipeline", lambda x: x[:, :, None], lambda z: z[:, :, 0]),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_our_latent_is_the_one_that_the_denoiser_gets(name, monkeypatch):
    posterior = diffusers.models.autoencoders.vae.DiagonalGaussianDistribution
    monkeypatch.setattr(posterior, "sample", lambda self, generator=None: self.mean)
    images = 255 * torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    expected = ORACLES[name](load_vae(FAMILIES[name].model), images / 127.5 - 1)
    found = Encoder(FAMILIES[name], torch.device("cpu"), tune=False)(images)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_lean_layers_suit_each_class(name):
    model = LatentMean(load_vae(FAMILIES[name].model))
    images = torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    expected = response(model, images)
    make_lean(model)
    torch.testing.assert_close(response(model, images), expected, atol=1e-3, rtol=1e-3)


def test_one_photo_is_protected_against_all_of_them_in_their_tuned_forms():
    shield = Shield(
        Settings(against=tuple(FAMILIES), preset="fast", epsilon=4, steps=8, max_ratio=math.inf)
    )
    result = shield.protect(samples.encoded(samples.photo(size=(56, 40))))
    assert "plain" not in shield.form
    assert list(result.latent_ratios) == list(result.control_ratios) == list(FAMILIES)
    assert all(ratio < 1 for ratio in result.latent_ratios.values()), result.latent_ratios


@pytest.mark.parametrize("name", ["flux2", "qwen"])
def test_a_round_trip_keeps_the_size(name):
    assert RoundTrip(FAMILIES[name].model)(samples.photo(size=(50, 34))).size == (50, 34)


@pytest.mark.parametrize("name", FAMILIES)
def test_our_round_trip_is_the_vaes_own(name):
    images = 255 * torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    vae, inputs = load_vae(FAMILIES[name].model), images / 127.5 - 1
    means = vae.encode(inputs[:, :, None] if name == "qwen" else inputs).latent_dist.mean
    expected = (vae.decode(means).sample.reshape(images.shape) + 1) * 127.5
    encoder = Encoder(FAMILIES[name], torch.device("cpu"), tune=False)
    decoder = Decoder(encoder)
    assert "plain" not in decoder.form.name
    found = decoder(encoder(images)).clamp(0, 255)
    tolerance = 0.05 if decoder.form.dtype == torch.float32 else 12
    torch.testing.assert_close(found, expected.clamp(0, 255), atol=tolerance, rtol=0)


def test_the_ranges_end_where_diffusers_pipelines_put_a_wide_photo():
    from diffusers.pipelines.flux.pipeline_flux_kontext import PREFERRED_KONTEXT_RESOLUTIONS
    from diffusers.pipelines.flux2.image_processor import Flux2ImageProcessor
    from diffusers.pipelines.qwenimage.pipeline_qwenimage_edit import calculate_dimensions

    wide = Flux2ImageProcessor._resize_to_target_area(samples.photo(size=(1920, 1080)))
    assert [FAMILIES[name].edit_range[1] for name in ("flux1", "flux2", "qwen")] == [
        max(map(max, PREFERRED_KONTEXT_RESOLUTIONS)),
        wide.width // 16 * 16,
        calculate_dimensions(1024**2, 16 / 9)[0],
    ]
