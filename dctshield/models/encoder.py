"""One VAE encoder on one device."""

from __future__ import annotations

import logging

import torch
from torch import Tensor, nn

from dctshield import devices
from dctshield.models import tuning
from dctshield.models.families import Family
from dctshield.models.graphs import Graphs
from dctshield.models.latents import LatentMean, Normaliser
from dctshield.models.loading import load_vae

log = logging.getLogger(__name__)


class Encoder:
    """Maps images to an editor's latents, in fp32 outside whatever precision it uses inside."""

    def __init__(self, family: Family, device: torch.device, *, tune: bool = True) -> None:
        vae = load_vae(family.model)
        model = LatentMean(vae).to(device)
        self._normalised = Normaliser(vae, device)
        self.form = tuning.tuned(model, device, family.precisions) if tune else tuning.plain(model)
        first = next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
        self.bytes_per_pixel: int = (
            self.form.held_values * first.out_channels * self.form.dtype.itemsize
        )

    def __call__(self, images: Tensor) -> Tensor:
        """Latents (N, C, h, w) for grey or RGB images (N, 1 or 3, H, W) from 0 to 255."""
        inputs = (images / 127.5 - 1).expand(-1, 3, -1, -1).to(self.form.dtype)
        run = self.form.forward if images.requires_grad else self.form.eager
        return self._normalised(run(inputs.contiguous(memory_format=torch.channels_last)).float())

    def recover(self, error: Exception) -> bool:
        """After a pass has failed, go on in a leaner form if that may help, and say whether."""
        forward, fallback = self.form.forward, self.form.fallback
        if devices.is_out_of_memory(error):
            return isinstance(forward, Graphs) and forward.drop()
        # A backward graph is compiled inside `autograd.grad`, and may raise anything there.
        if fallback is None or devices.is_device_fault(error):
            return False
        log.warning("The compiled encoder failed, and goes on as %s: %s", fallback.name, error)
        self.form = fallback
        return True
