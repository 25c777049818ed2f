"""What an editor's VAE sees of an image: its latent mean, decoded again."""

from __future__ import annotations

import numpy as np
import torch
from PIL import Image

from dctshield.models.latents import takes_video
from dctshield.models.loading import load_vae
from dctshield.tensors import to_pixels, to_tensor


class RoundTrip:
    """Encodes and decodes. Protecting never does, so only this puts a decoder on a device."""

    def __init__(self, vae: str, device: torch.device | str = "cpu") -> None:
        self._vae = load_vae(vae).to(device)

    def __call__(self, image: Image.Image) -> Image.Image:
        """The reconstruction, in RGB and at the image's size."""
        cells = tuple(max(8, side // 8 * 8) for side in image.size)
        fitted = image.convert("RGB").resize(cells, Image.Resampling.LANCZOS)  # type: ignore[arg-type]
        inputs = to_tensor(np.asarray(fitted))[None] / 127.5 - 1
        inputs = inputs[:, :, None] if takes_video(self._vae) else inputs
        with torch.inference_mode():
            latents = self._vae.encode(inputs.to(self._vae.device)).latent_dist.mean
            outputs = self._vae.decode(latents).sample
        pixels = to_pixels((outputs.reshape(3, *cells[::-1]) + 1) * 127.5)
        return Image.fromarray(pixels).resize(image.size, Image.Resampling.LANCZOS)
