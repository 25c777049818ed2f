"""Drops in a latent's norm, measured with stock diffusers and none of the product's encoder."""

from __future__ import annotations

import hashlib

import numpy as np
import torch
from PIL import Image

from dctshield.models.loading import load_vae


class Meter:
    """For a VAE whose latent is centred on zero, as those of SD 1.x and SDXL are."""

    def __init__(self, model: str, device: torch.device) -> None:
        self._vae = load_vae(model).to(device)
        self._norms: dict[str, float] = {}

    def drop(self, clean: Image.Image, changed: Image.Image) -> float:
        return 1 - self._norm(changed) / self._norm(clean)

    def _norm(self, image: Image.Image) -> float:
        key = digest(image)
        if key not in self._norms:
            pixels = torch.tensor(np.asarray(image), device=self._vae.device).permute(2, 0, 1)
            latent = self._vae.encode(pixels[None] / 127.5 - 1).latent_dist.mean
            self._norms[key] = float(latent.norm())
        return self._norms[key]


def digest(image: Image.Image) -> str:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
