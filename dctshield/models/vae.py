"""The two halves of an editor's VAE on one device, each in its quickest sound form."""

from __future__ import annotations

import hashlib

import torch
from torch import Tensor, nn

from dctshield.models import tuning
from dctshield.models.families import Family
from dctshield.models.forms import Form
from dctshield.models.graphs import Graphs
from dctshield.models.latents import LatentImage, LatentMean, Normaliser
from dctshield.models.loading import load_vae

#: The memory of a decoder's gradient pass, as a multiple of its encoder's.
_DECODER_MEMORY = 2.2


class _Half:
    """Takes and gives fp32, whatever precision its form uses inside."""

    form: Form
    #: The memory that a gradient pass takes, for each pixel of the image.
    bytes_per_pixel: int

    def drop_graphs(self) -> bool:
        """Free the memory of any CUDA graphs, and say whether there were some."""
        return isinstance(self.form.forward, Graphs) and self.form.forward.drop()

    def _run(self, inputs: Tensor) -> Tensor:
        run = self.form.forward if inputs.requires_grad else self.form.eager
        return run(inputs.to(self.form.dtype).contiguous(memory_format=torch.channels_last)).float()


class Encoder(_Half):
    """Maps images to the latents that an editor gives its denoiser."""

    def __init__(self, family: Family, device: torch.device, *, tune: bool = True) -> None:
        vae = load_vae(family.model)
        model = LatentMean(vae)
        weights = [layer.weight for layer in model.encoder.modules() if type(layer) is nn.Conv2d]
        #: The same for every copy of this encoder, under any name, in fp16 or in fp32.
        self.fingerprint = hashlib.sha256(
            b"".join(weights[end].half().numpy().tobytes() for end in (0, -1))
        ).hexdigest()[:16]
        self.family, self.device, self._normalised = family, device, Normaliser(vae, device)
        self.form = _form(model, family, device, tuning.probe(device) if tune else None)
        self._width = len(weights[0])
        self.bytes_per_pixel = self.form.held_values * self._width * self.form.dtype.itemsize

    def __call__(self, images: Tensor) -> Tensor:
        """Latents (N, C, h, w) for grey or RGB images (N, 1 or 3, H, W) from 0 to 255."""
        return self._normalised(self._run((images / 127.5 - 1).expand(-1, 3, -1, -1)))


class Decoder(_Half):
    """Maps an `Encoder`'s latents back to images."""

    def __init__(self, encoder: Encoder, *, tune: bool = True) -> None:
        device = encoder.device
        model, self._normalised = LatentImage(load_vae(encoder.family.model)), encoder._normalised
        probe = None
        if tune:
            probe = self._normalised.undo(encoder((tuning.probe(device) + 1) * 127.5))
        self.form = _form(model, encoder.family, device, probe)
        held = self.form.held_values * encoder._width * _DECODER_MEMORY
        self.bytes_per_pixel = round(held * self.form.dtype.itemsize)

    def __call__(self, latents: Tensor) -> Tensor:
        """RGB images (N, 3, 8h, 8w) from about 0 to 255, not clipped, for latents (N, C, h, w)."""
        return (self._run(self._normalised.undo(latents)) + 1) * 127.5


def _form(model: tuning.Half, family: Family, device: torch.device, probe: Tensor | None) -> Form:
    """The quickest form that is right on `probe`, or the plain one if there is no probe."""
    model.to(device)
    if probe is None:
        return tuning.plain(model)
    return tuning.tuned(model, device, family.precisions, probe)
