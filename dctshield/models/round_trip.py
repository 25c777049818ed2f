"""What an editor's VAE gives back of an image: its latent mean, decoded again."""

from __future__ import annotations

import numpy as np
import torch
from PIL import Image

from dctshield.models.families import FAMILIES, family_of
from dctshield.models.vae import Decoder, Encoder
from dctshield.tensors import to_pixels, to_tensor


class RoundTrip:
    """Draws round trips for people to look at, with the VAE of this name or folder."""

    def __init__(self, vae: str, device: torch.device | str = "cpu") -> None:
        self._device = torch.device(device)
        family = next((f for f in FAMILIES.values() if f.model == vae), family_of(vae))
        self._encoder = Encoder(family, self._device)
        self._decoder = Decoder(self._encoder, self._device)

    def __call__(self, image: Image.Image) -> Image.Image:
        """The reconstruction, in RGB and at the image's size."""
        cells = tuple(max(8, side // 8 * 8) for side in image.size)
        fitted = image.convert("RGB").resize(cells, Image.Resampling.LANCZOS)  # type: ignore[arg-type]
        output = self._decoder(self._encoder(to_tensor(np.asarray(fitted), self._device)[None]))
        return Image.fromarray(to_pixels(output[0])).resize(image.size, Image.Resampling.LANCZOS)
