"""Loading a diffusers `AutoencoderKL` by hub name or folder."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from dctshield.errors import WorkerError
from dctshield.settings import DEFAULT_VAE, DEFAULT_VAE_REVISION


def load_vae(name: str) -> Any:
    """The whole VAE, frozen, on the CPU in fp32.

    `name` is a folder, `owner/model` or `owner/model@revision`. It may hold the VAE itself or a
    pipeline with the VAE in `vae/`.
    """
    from diffusers import AutoencoderKL

    source, revision = name, None
    if not Path(name).is_dir():
        source, _, pinned = name.partition("@")
        revision = pinned or (DEFAULT_VAE_REVISION if source == DEFAULT_VAE else None)
    failures = []
    for subfolder in (None, "vae"):
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                vae, report = AutoencoderKL.from_pretrained(
                    source, revision=revision, subfolder=subfolder, output_loading_info=True
                )
        except (OSError, ValueError, RuntimeError) as error:
            failures.append(error)
            continue
        # diffusers fills in missing weights at random, which would protect against nothing.
        if report["missing_keys"]:
            raise WorkerError(f"{name} is not an AutoencoderKL: it lacks some of its weights")
        return vae.float().eval().requires_grad_(False)
    raise WorkerError(f"cannot load the VAE {name}: {failures[0]}") from failures[0]


class LatentMean(nn.Module):
    """The encoding half of a VAE. It holds no reference to the decoder."""

    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.encoder = vae.encoder
        self.quant_conv = vae.quant_conv or nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        """The posterior's mean for images (N, 3, H, W) from -1 to 1."""
        return self.quant_conv(self.encoder(images)).chunk(2, dim=1)[0]
