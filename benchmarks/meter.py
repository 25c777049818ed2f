"""Protection measured with stock diffusers and Pillow, and none of the product's own passes."""

from __future__ import annotations

import functools
import hashlib

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from dctshield.models.loading import load_vae


class Meter:
    """For a VAE whose latent is centred on zero, as those of SD 1.x and SDXL are.

    Round trips take the decoder of `judge`, if that names another VAE with the same encoder.
    """

    def __init__(self, model: str, device: torch.device, judge: str | None = None) -> None:
        self._vae, self._judge = load_vae(model).to(device), judge
        self._latents: dict[str, Tensor] = {}
        self._round_trips: dict[str, Image.Image] = {}

    def drop(self, clean: Image.Image, changed: Image.Image) -> float:
        return float(1 - self._latent(changed).norm() / self._latent(clean).norm())

    def likeness_lost(self, clean: Image.Image, changed: Image.Image) -> float:
        """How much less like `clean` the round trip of `changed` is than that of `clean` itself."""
        before, after = (
            functional.cosine_similarity(_detail(self.round_trip(image)), _detail(clean), dim=0)
            for image in (clean, changed)
        )
        return float(before - after)

    def dino_lost(self, clean: Image.Image, changed: Image.Image) -> float:
        """1 less the cosine of DINOv2's class tokens for the two round trips."""
        processor, network = self._dino
        inputs = processor([self.round_trip(i) for i in (clean, changed)], return_tensors="pt")
        return float(1 - functional.cosine_similarity(*network(**inputs).pooler_output, dim=0))

    def round_trip(self, image: Image.Image) -> Image.Image:
        if (key := digest(image)) not in self._round_trips:
            output = (self._decoder.decode(self._latent(image)).sample[0] + 1) * 127.5
            pixels = output.round().clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()
            self._round_trips[key] = Image.fromarray(pixels)
        return self._round_trips[key]

    def _latent(self, image: Image.Image) -> Tensor:
        if (key := digest(image)) not in self._latents:
            inputs = _tensor(image).to(self._vae.device) / 127.5 - 1
            self._latents[key] = self._vae.encode(inputs).latent_dist.mean
        return self._latents[key]

    @functools.cached_property
    def _decoder(self) -> torch.nn.Module:
        return load_vae(self._judge).to(self._vae.device) if self._judge else self._vae

    @functools.cached_property
    def _dino(self) -> tuple:
        from transformers import BitImageProcessor, Dinov2Model

        name = "facebook/dinov2-small"
        network = Dinov2Model.from_pretrained(name).requires_grad_(False)
        return BitImageProcessor.from_pretrained(name), network


def digest(image: Image.Image) -> str:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()


def _tensor(image: Image.Image) -> Tensor:
    return torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].float()


def _detail(image: Image.Image) -> Tensor:
    """Between 3 and 17 px, less each channel's mean, as one vector."""
    fine, coarse = (
        functional.avg_pool2d(_tensor(image), n, 1, n // 2, count_include_pad=False)
        for n in (3, 17)
    )
    return (fine - coarse - (fine - coarse).mean((2, 3), keepdim=True)).flatten()
