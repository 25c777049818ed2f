"""A Stable Diffusion U-Net as a function of latents: for the diffusion objective and baselines."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dctshield.errors import WorkerError
from dctshield.models.loading import frozen, loading

#: The edit of the diffusion objective: how far into the noise it goes, and its steps back.
_STRENGTH = 0.5
_EDIT_STEPS = 4


class Denoiser:
    """The U-Net of an SD 1.x or 2.x pipeline under an empty prompt; no VAE is loaded.

    Text-to-image, InstructPix2Pix and inpainting pipelines all serve. Latents (N, C, h, w) come
    and go as the encoder gives them, scaled.
    """

    def __init__(self, model: str, device: torch.device) -> None:
        self._model = model
        with loading(model) as place:
            from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
            from transformers import CLIPTextModel, CLIPTokenizer

            vae = AutoencoderKL.load_config(**place, subfolder="vae")
            self._scale: float = vae.get("scaling_factor", 0.18215)
            self._channels: int = vae["latent_channels"]
            schedule = DDIMScheduler.from_pretrained(**place, subfolder="scheduler")
            self._prediction = schedule.config.prediction_type
            unet = frozen(UNet2DConditionModel, **place, subfolder="unet")
            self._conditions = unet.config.in_channels - self._channels
            if (
                self._conditions not in (0, self._channels, self._channels + 1)
                or self._prediction not in ("epsilon", "v_prediction")
                or unet.config.addition_embed_type
            ):
                raise ValueError("its U-Net is not of the Stable Diffusion 1.x or 2.x kind")
            tokenizer = CLIPTokenizer.from_pretrained(**place, subfolder="tokenizer")
            tokens = tokenizer("", padding="max_length", return_tensors="pt").input_ids
            prompt = frozen(CLIPTextModel, **place, subfolder="text_encoder")(tokens)[0]
            native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
            self._prompt = prompt.to(device, torch.bfloat16 if native else torch.float32)
            self._unet = unet.to(device, self._prompt.dtype)
        #: The share of the signal's variance that is left at each timestep.
        self._signal: list[float] = schedule.alphas_cumprod.tolist()

    @property
    def inpaints(self) -> bool:
        return bool(self._conditions == self._channels + 1)

    def edit(self, latents: Tensor, seeds: Sequence[int]) -> Tensor:
        """Noise each latent halfway, from its own seed, and denoise it in a few DDIM steps."""
        noise = torch.cat([_noise(latents[:1], torch.Generator().manual_seed(s)) for s in seeds])
        first = round(_STRENGTH * (len(self._signal) - 1))
        times = [first * step // _EDIT_STEPS for step in range(_EDIT_STEPS, -1, -1)]
        noisy = self._mixed(self._fitting(latents), noise, first)
        for time, following in itertools.pairwise(times):
            # Recomputed on the way back, so that memory holds one pass and not all of them.
            noise = checkpoint(self._predict, noisy, time, latents, use_reentrant=False)
            signal = self._signal[time]
            clean = (noisy - (1 - signal) ** 0.5 * noise) / signal**0.5
            noisy = self._mixed(clean, noise, following)
        return clean

    def error(self, latents: Tensor, generator: torch.Generator) -> Tensor:
        """Predicted minus true noise at a random timestep; its square is the denoising loss."""
        time = int(torch.randint(len(self._signal), (), generator=generator))
        noise = _noise(latents, generator)
        noisy = self._mixed(self._fitting(latents), noise, time)
        return self._predict(noisy, time, latents) - noise

    def first_noise(self, latents: Tensor, repaint: Tensor, generator: torch.Generator) -> Tensor:
        """The noise predicted as inpainting starts; `repaint` (N, 1, h, w) is 1 where it paints."""
        return self._predict(_noise(latents, generator), len(self._signal) - 1, latents, repaint)

    def _fitting(self, latents: Tensor) -> Tensor:
        if latents.shape[1] != self._channels:
            raise WorkerError(
                f"{self._model} does not fit the VAE: it takes latents of {self._channels} "
                f"channels, and the VAE gives {latents.shape[1]}"
            )
        return latents

    def _mixed(self, clean: Tensor, noise: Tensor, time: int) -> Tensor:
        return self._signal[time] ** 0.5 * clean + (1 - self._signal[time]) ** 0.5 * noise

    def _predict(
        self, noisy: Tensor, time: int, source: Tensor, repaint: Tensor | None = None
    ) -> Tensor:
        """The noise in `noisy`. An editor's U-Net also sees the latents of the `source`."""
        inputs = [noisy]
        if self.inpaints:
            repaint = torch.zeros_like(noisy[:, :1]) if repaint is None else repaint
            inputs += [repaint, self._fitting(source)]
        elif self._conditions:
            inputs.append(source / self._scale)  # InstructPix2Pix was trained on unscaled latents.
        prompt = self._prompt.expand(len(noisy), -1, -1)
        output = self._unet(torch.cat(inputs, 1).to(prompt.dtype), time, prompt).sample.float()
        return output if self._prediction == "epsilon" else self._mixed(output, noisy, time)


def _noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """Drawn on the CPU, so that a seed means the same on every device."""
    return torch.randn(like.shape, generator=generator).to(like.device)
