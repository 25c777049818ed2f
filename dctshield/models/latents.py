"""From each class of VAE to the latent that its editors give their denoiser, and back."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


class LatentMean(nn.Module):
    """The encoding half of a VAE. It holds no reference to the decoder."""

    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.encoder = vae.encoder
        self.quant_conv = vae.quant_conv or nn.Identity()
        self._video = _take_single_frames(self)

    def forward(self, images: Tensor) -> Tensor:
        """The posterior's mean for images (N, 3, H, W) from -1 to 1."""
        moments = self.quant_conv(self.encoder(images[:, :, None] if self._video else images))
        return (moments[:, :, 0] if self._video else moments).chunk(2, dim=1)[0]


class LatentImage(nn.Module):
    """The decoding half of a VAE. It holds no reference to the encoder."""

    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.post_quant_conv = vae.post_quant_conv or nn.Identity()
        self.decoder = vae.decoder
        self._video = _take_single_frames(self)

    def forward(self, means: Tensor) -> Tensor:
        """Images (N, 3, H, W) from about -1 to 1, for posterior means (N, C, h, w)."""
        images = self.decoder(self.post_quant_conv(means[:, :, None] if self._video else means))
        return images[:, :, 0] if self._video else images


class Normaliser:
    """Centres and scales a posterior's mean (N, C, h, w), by the model's own statistics."""

    def __init__(self, vae: Any, device: torch.device) -> None:
        config = vae.config
        if hasattr(vae, "bn"):  # FLUX.2 has statistics for each cell of a patch.
            shape = (-1, *config.patch_size)
            centre = vae.bn.running_mean
            scale = (vae.bn.running_var + config.batch_norm_eps).rsqrt()
        else:
            shape = (-1, 1, 1)
            centre = torch.tensor(config.get("latents_mean") or config.get("shift_factor") or 0.0)
            scale = config.get("scaling_factor", 1) / torch.tensor(config.get("latents_std") or 1.0)
        self._statistics = [values.reshape(shape).to(device) for values in (centre, scale)]

    def __call__(self, means: Tensor) -> Tensor:
        centre, scale = self._tiled(*means.shape[-2:])
        return (means - centre) * scale

    def undo(self, latents: Tensor) -> Tensor:
        """The posterior's mean that gives these latents."""
        centre, scale = self._tiled(*latents.shape[-2:])
        return latents / scale + centre

    def _tiled(self, height: int, width: int) -> list[Tensor]:
        return [values.tile(height, width)[:, :height, :width] for values in self._statistics]


def _take_single_frames(model: nn.Module) -> bool:
    """Replace the 3D convolutions of a VAE for video, such as Qwen's, and say if there were any."""
    found = False
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Conv3d):
                setattr(parent, name, _FirstFrame(child))
                found = True
    return found


class _FirstFrame(nn.Module):
    """A causal 3D convolution on a single frame, where all but its last taps meet padding."""

    def __init__(self, causal: nn.Conv3d) -> None:
        super().__init__()
        _, height, width = causal.kernel_size
        channels = causal.in_channels, causal.out_channels
        self.conv = nn.Conv2d(*channels, (height, width), padding=(height // 2, width // 2))
        self.conv.weight = nn.Parameter(causal.weight[:, :, -1].clone(), requires_grad=False)
        self.conv.bias = causal.bias

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x[:, :, 0])[:, :, None]
