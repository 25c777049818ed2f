import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import samples
from dctshield import Settings, SettingsError, Shield, WorkerError
from dctshield.models.families import family_of
from dctshield.models.loading import load_vae
from dctshield.models.vae import Encoder


def test_the_decoder_is_not_kept(tiny_vae):
    encoder = Encoder(family_of(tiny_vae), torch.device("cpu"))
    parts = {name.split(".")[0] for name, _ in encoder.form.eager.named_parameters()}
    assert parts == {"encoder", "quant_conv"}


def test_a_pipelines_folder_gives_its_vae(tmp_path):
    samples.save_tiny_vae(tmp_path / "vae", latent_channels=16)
    assert load_vae(str(tmp_path)).config.latent_channels == 16


def test_a_folder_without_a_model_stops_the_worker(tmp_path):
    with pytest.raises(WorkerError, match="cannot load the VAE"):
        Shield(Settings(vae=tmp_path))


@pytest.mark.parametrize("key", ["encoder.conv_in.weight", "bn.running_mean"])
def test_no_weight_is_made_up_or_dropped(tmp_path, key):
    samples.save_tiny_vae(tmp_path)
    (path,) = tmp_path.glob("*.safetensors")
    weights = {name: value.clone() for name, value in load_file(path).items()}
    if weights.pop(key, None) is None:
        weights[key] = torch.zeros(4)
    save_file(weights, path)
    with pytest.raises(WorkerError, match=key):
        load_vae(str(tmp_path))


def test_another_class_is_refused_by_name(tmp_path):
    config = Path(samples.save_tiny_vae(tmp_path), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"_class_name": "AutoencoderDC"}))
    with pytest.raises(WorkerError, match="its class AutoencoderDC is not one of"):
        load_vae(str(tmp_path))


@pytest.mark.parametrize("device", ["cuda", "cuda:1", "mps"])
def test_a_missing_device_is_an_error(tiny_vae, monkeypatch, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(SettingsError, match=f"device {device} was asked for"):
        Shield(Settings(vae=tiny_vae, device=device))
