"""One VAE encoder on one device."""

from __future__ import annotations

import torch
from torch import Tensor

from dctshield.models import tuning
from dctshield.models.loading import LatentMean, load_vae


class Encoder:
    """Maps images to latent means, in fp32 outside whatever precision it uses inside."""

    def __init__(self, name: str, device: torch.device, *, tune: bool = True) -> None:
        vae = load_vae(name)
        model = LatentMean(vae).to(device)
        self.variant = tuning.tuned(model, device) if tune else tuning.plain(model)
        channels = vae.config.block_out_channels[0]
        self.bytes_per_pixel: int = (
            self.variant.held_values * channels * self.variant.dtype.itemsize
        )

    def __call__(self, images: Tensor) -> Tensor:
        """Latents (N, C, h, w) for grey or RGB images (N, 1 or 3, H, W) from 0 to 255."""
        inputs = (images / 127.5 - 1).expand(-1, 3, -1, -1).to(self.variant.dtype)
        run = self.variant.forward if images.requires_grad else self.variant.eager
        return run(inputs.contiguous(memory_format=torch.channels_last)).float()
