"""The fused form against plain torch. test_fused.py runs these under Triton's interpreter."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

import samples
import tiny_models
from dctshield import Settings, Shield
from dctshield.models.families import FAMILIES
from dctshield.models.fused import FusedDecoder, FusedEncoder, launch, norm_silu, residual
from dctshield.models.fused.layers import channels_last
from dctshield.models.latents import LatentImage, LatentMean
from dctshield.models.loading import load_vae
from dctshield.models.vae import Encoder

TOLERANCES = {torch.float32: 2e-4, torch.float16: 2e-2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """A GPU's launch shapes, with so few programs that each must loop."""
    monkeypatch.setattr(launch, "interprets_triton", lambda: False)
    monkeypatch.setattr(norm_silu, "PROGRAMS", 4)


def close(found, expected, tolerance):
    scale = float(expected.abs().max())
    torch.testing.assert_close(found.float(), expected, atol=tolerance * scale, rtol=0)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("shape", "skip"), [((1, 8, 1, 1), False), ((3, 128, 13, 7), True)])
def test_norm_and_silu_forward_and_backward(as_on_a_gpu, dtype, shape, skip):
    norm, bias = nn.GroupNorm(2, shape[1], 1e-6).requires_grad_(False), torch.randn(shape[1])
    norm.weight.uniform_(0.5, 2), norm.bias.uniform_(-1, 1)
    x, gradient, other = (channels_last(torch.randn(shape).to(dtype) + 1) for _ in range(3))
    exact = x.float().clone().requires_grad_()
    expected = functional.silu(norm(exact + bias[:, None, None]))
    (back,) = torch.autograd.grad(expected, exact, gradient.float())
    layer = norm_silu.NormSilu(norm, bias)
    found, saved = layer.forward(x)
    close(found, expected.detach(), TOLERANCES[dtype])
    found = layer.backward(gradient, saved, other if skip else None)
    close(found, back + other * skip, TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_the_residual_sum(as_on_a_gpu, dtype):
    x, skip = (channels_last(torch.randn(3, 128, 5, 7).to(dtype)) for _ in range(2))
    bias = torch.randn(128)
    expected = x.float() + skip + bias[:, None, None]
    close(residual.add_residual(x, skip, bias), expected, TOLERANCES[dtype])


@pytest.fixture(scope="module", params=[True, False], ids=["sd", "flux"])
def vae(request, tmp_path_factory):
    """With shortcuts, and with biases and norms that are far from their first values."""
    layout = {"block_out_channels": [8, 16, 16, 32], "latent_channels": 4 if request.param else 16}
    layout |= dict.fromkeys(("use_quant_conv", "use_post_quant_conv"), request.param)
    vae = load_vae(samples.save_tiny_vae(tmp_path_factory.mktemp("vae"), **layout))
    for weight in vae.parameters():
        if weight.dim() == 1:
            weight += 0.3 * torch.randn_like(weight)
    return vae


def agree(fused, stock, inputs):
    results, direction = [], None
    for network in (stock, fused):
        leaf = inputs.clone().requires_grad_()
        output = network(leaf)
        direction = torch.randn(output.shape) if direction is None else direction
        results.append((output.detach(), torch.autograd.grad(output, leaf, direction)[0]))
    for expected, found in zip(*results, strict=True):
        close(found, expected, 1e-3)


@pytest.mark.parametrize("shape", [(1, 3, 8, 8), (3, 3, 27, 42)])
def test_the_whole_encoder(vae, shape):
    model = LatentMean(vae)
    agree(FusedEncoder(model, torch.float32), model, torch.rand(shape) * 2 - 1)


@pytest.mark.parametrize(("count", "cells"), [(1, (1, 1)), (3, (3, 5))])
def test_the_whole_decoder(vae, count, cells):
    model, latents = LatentImage(vae), torch.randn(count, vae.config.latent_channels, *cells)
    agree(FusedDecoder(model, torch.float32), model, latents)


def test_a_layout_that_does_not_fit_falls_back_and_says_so(tmp_path_factory, monkeypatch, caplog):
    monkeypatch.setenv("DCTSHIELD_MODELS", tiny_models.families(tmp_path_factory))
    forms = [Encoder(FAMILIES[name], torch.device("cpu")).form.name for name in ("flux2", "qwen")]
    assert ["Triton" in form for form in forms] == [True, False]
    assert "do not fit the layout of QwenImageEncoder3d" in caplog.text
    odd = samples.save_tiny_vae(tmp_path_factory.mktemp("odd"), block_out_channels=[12] * 4)
    assert "Triton" not in Shield(Settings(vae=odd)).form
    assert "powers of two, and one is 12" in caplog.text


@pytest.mark.parametrize("preset", ["robust", "scramble"])
def test_a_photo_gets_the_figures_of_the_plain_form(tiny_vae, preset):
    options = {"preset": preset, "steps": 1, "edit_range": "32", "max_ratio": math.inf}
    shields = [Shield(Settings(vae=tiny_vae, tuning=t, **options)) for t in ("auto", "off")]
    assert shields[0].form == "cpu, Triton float32"
    fused, plain = (shield.protect(samples.photo(size=(37, 29))) for shield in shields)
    assert fused.latent_ratio == pytest.approx(plain.latent_ratio, abs=0.005)
    assert fused.likeness == pytest.approx(plain.likeness, abs=0.005)
