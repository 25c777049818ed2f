"""The models of one evaluation, each loaded once however many experiments use it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image

from dctshield.devices import resolve_device
from dctshield.evaluation.protocol import Protocol
from dctshield.models.diffusion import Denoiser
from dctshield.models.loading import frozen, loading
from dctshield.models.vae import Encoder
from dctshield.photos import read_photo
from dctshield.pixels import as_image
from dctshield.settings import Settings
from dctshield.shield import Shield

#: For each use: the pipeline's class, and the channels that its U-Net takes besides C latent ones.
_PIPELINES: dict[str, tuple[str, Callable[[int], int]]] = {
    "img2img": ("StableDiffusionImg2ImgPipeline", lambda channels: 0),
    "ip2p": ("StableDiffusionInstructPix2PixPipeline", lambda channels: channels),
    "inpaint": ("StableDiffusionInpaintPipeline", lambda channels: channels + 1),
    "upscale": ("StableDiffusionUpscalePipeline", lambda channels: 3),
}


class Models:
    """Whatever cannot be loaded raises `WorkerError`. `read` fetches the target image."""

    def __init__(self, protocol: Protocol, read: Callable[[str], bytes]) -> None:
        self.protocol = protocol
        self.device = resolve_device(protocol.settings.device)
        self._read = read
        self._shields: dict[str, Shield] = {}
        self.denoiser = functools.cache(functools.partial(Denoiser, device=self.device))
        self.pipeline = functools.cache(self._pipeline)

    @functools.cached_property
    def encoder(self) -> Encoder:
        """That of the first VAE."""
        settings = self.protocol.settings
        return Encoder(settings.families[0], self.device, tune=settings.tuning == "auto")

    @functools.cached_property
    def target(self) -> Image.Image | None:
        location = self.protocol.options.target
        if location is None:
            return None
        with loading("the target image"):
            return as_image(read_photo(self._read(location), self.protocol.settings).pixels)

    @functools.cached_property
    def lpips(self) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
        """A differentiable distance between two RGB images (1, 3, H, W) from -1 to 1."""
        with loading("LPIPS", extra="perceptual"):
            from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

            metric = LearnedPerceptualImagePatchSimilarity(self.protocol.options.lpips_net)
            network = metric.net.to(self.device)
        return lambda first, second: network(first, second).sum()

    @functools.cached_property
    def inception(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """FID's features (1, 2048) of an RGB image (1, 3, H, W) of bytes."""
        with loading("FID's Inception network", extra="perceptual"):
            from torchmetrics.image.fid import FrechetInceptionDistance

            return FrechetInceptionDistance().inception.to(self.device)

    def shield(self, settings: Settings) -> Shield:
        """One whose solver suits `settings`: among presets, only the objective tells them apart."""
        # The models of the norm also serve the round trip, whose decoder is loaded when needed.
        key = "norm" if settings.recipe.is_round_trip else settings.recipe.objective
        if key not in self._shields:
            self._shields[key] = Shield(settings, read=self._read)
        return self._shields[key]

    def _pipeline(self, use: str) -> Any:
        options = self.protocol.options
        model = options.diffusion_model if use == "img2img" else getattr(options, f"{use}_model")
        kind, conditions = _PIPELINES[use]
        with loading(model) as place:
            import diffusers
            from transformers import CLIPTextModel

            vae = frozen(diffusers.AutoencoderKL, **place, subfolder="vae")
            unet = frozen(diffusers.UNet2DConditionModel, **place, subfolder="unet")
            channels = vae.config.latent_channels
            if unet.config.in_channels != channels + conditions(channels):
                raise ValueError(f"its U-Net is not that of a {kind}")
            pipeline = getattr(diffusers, kind).from_pretrained(
                **place,
                vae=vae,
                unet=unet,
                text_encoder=frozen(CLIPTextModel, **place, subfolder="text_encoder"),
                # The checker blacks edits out, which would be measured as protection.
                safety_checker=None,
                feature_extractor=None,
            )
            pipeline.set_progress_bar_config(disable=True)
            if use == "upscale":
                vae.enable_tiling()
            half = self.device.type == "cuda"
            return pipeline.to(self.device, torch.float16 if half else torch.float32)
