"""Between arrays of 8-bit samples and torch. Apart from `pixels`, which must import no torch."""

from __future__ import annotations

import torch
from torch import Tensor

from dctshield.pixels import Pixels


def to_tensor(pixels: Pixels, device: torch.device | str = "cpu") -> Tensor:
    """Floats (C, H, W) from 0 to 255, for pixels (H, W, C)."""
    return torch.from_numpy(pixels.copy()).to(device).permute(2, 0, 1).float()


def to_pixels(image: Tensor) -> Pixels:
    """The inverse of `to_tensor`, with rounding and clipping."""
    return image.detach().round().clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()
