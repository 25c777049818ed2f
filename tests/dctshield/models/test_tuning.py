import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import samples
from dctshield import devices
from dctshield.models import tuning, winograd
from dctshield.models.latents import LatentMean
from dctshield.models.loading import load_vae

CPU = torch.device("cpu")
BOTH = ("float16", "bfloat16")
PROBE = tuning.probe(CPU)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = samples.save_tiny_vae(tmp_path_factory.mktemp("wide"), block_out_channels=[64] * 4)
    return LatentMean(load_vae(folder))


def response(forward, images):
    images = images.clone().requires_grad_()
    output = forward(images).float()
    return output.detach(), torch.autograd.grad(output.square().sum(), images)[0]


@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70))
def test_winograd_is_the_convolution_forwards_and_backwards(count, height, width):
    torch.manual_seed(0)
    conv = nn.Conv2d(5, 7, 3, padding=1).requires_grad_(False)
    images = torch.randn(count, 5, height, width)
    found = response(winograd.WinogradConv(conv), images)
    torch.testing.assert_close(found, response(conv, images), atol=1e-3, rtol=0)


def test_a_cpu_without_bf16_gets_winograd(model, monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_amx_tile_supported")
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    form = tuning.tuned(model, CPU, BOTH, PROBE)
    assert any(isinstance(m, winograd.WinogradConv) for m in form.forward.modules())
    assert not any(isinstance(m, winograd.WinogradConv) for m in model.modules())


@pytest.mark.parametrize("name", BOTH)
def test_half_precision_passes_the_check(tiny_vae, monkeypatch, name):
    monkeypatch.setattr(devices, "half_precisions", lambda device: (name,))
    assert tuning.tuned(LatentMean(load_vae(tiny_vae)), CPU, BOTH, PROBE).name == name


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda model, x: model(x) * 1.1, "norm off by 10.0%"),
        (lambda model, x: model(2 * x.detach() - x), "cosine -1.000"),
        (lambda model, x: model(x) * torch.nan, "nan"),
        (lambda model, x: model.no_compiler, "no_compiler"),
    ],
)
def test_a_wrong_form_is_refused_with_its_cause(tiny_vae, monkeypatch, caplog, spoil, cause):
    model = LatentMean(load_vae(tiny_vae))
    wrong = dataclasses.replace(
        tuning.plain(model), name="wrong", forward=lambda x: spoil(model, x)
    )
    monkeypatch.setattr(tuning, "_candidates", lambda *_: [("wrong", lambda: wrong)])
    assert tuning.tuned(model, CPU, BOTH, PROBE).name == "plain fp32"
    assert cause in caplog.text
