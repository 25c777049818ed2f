"""What an editor's VAE gives back of an image: its latent mean, decoded again."""

from __future__ import annotations

import numpy as np
import torch
from PIL import Image

from dctshield.models.families import FAMILIES, family_of
from dctshield.models.vae import Decoder, Encoder
from dctshield.tensors import to_pixels, to_tensor


def round_trip(image: Image.Image, encoder: Encoder, decoder: Decoder) -> Image.Image:
    """The reconstruction, in RGB and at the image's size."""
    width, height = (max(8, side // 8 * 8) for side in image.size)
    fitted = image.convert("RGB").resize((width, height), Image.Resampling.LANCZOS)
    output = decoder(encoder(to_tensor(np.asarray(fitted), encoder.device)[None]))
    return Image.fromarray(to_pixels(output[0])).resize(image.size, Image.Resampling.LANCZOS)


class RoundTrip:
    """`round_trip` through the VAE of this name or folder."""

    def __init__(self, vae: str, device: torch.device | str = "cpu") -> None:
        family = next((f for f in FAMILIES.values() if f.model == vae), family_of(vae))
        self._encoder = Encoder(family, torch.device(device))
        self._decoder = Decoder(self._encoder)

    def __call__(self, image: Image.Image) -> Image.Image:
        return round_trip(image, self._encoder, self._decoder)
