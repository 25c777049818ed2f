"""Between the host's arrays and the device's tensors.

On the device a whole photo is *planes*: 8-bit samples (C, H, W). It becomes floats only a band of
rows at a time. This module is apart from `pixels`, which must import no torch.
"""

from __future__ import annotations

import torch
from torch import Tensor

from dctshield.pixels import Pixels

#: The pixels in a band: what fits a CPU's cache, and what keeps a GPU busy.
CPU_BAND_PIXELS, GPU_BAND_PIXELS = 2**19, 2**24


def host_buffer(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Host memory to copy to or from `device`. For CUDA it is pinned, which is far quicker."""
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


def uploaded(buffer: Tensor, device: torch.device | str) -> Tensor:
    """Planes on `device`, for a host's tensor of pixels (H, W, C)."""
    pinned = torch.device(device).type == "cuda"
    return buffer.to(device, non_blocking=pinned).permute(2, 0, 1).contiguous()


def downloaded(tensor: Tensor) -> Tensor:
    """A contiguous copy on the host. This waits for the device."""
    if tensor.is_cpu:
        return tensor.contiguous()
    return host_buffer(tensor.shape, tensor.dtype, tensor.device).copy_(tensor)


def to_planes(pixels: Pixels, device: torch.device | str = "cpu") -> Tensor:
    """Planes (C, H, W), for pixels (H, W, C)."""
    return uploaded(torch.tensor(pixels), device)


def to_tensor(pixels: Pixels, device: torch.device | str = "cpu") -> Tensor:
    """Floats (C, H, W) from 0 to 255, for pixels (H, W, C)."""
    return to_planes(pixels, device).float()


def to_pixels(image: Tensor) -> Pixels:
    """Pixels (H, W, C) on the host, for planes or for floats from 0 to 255."""
    planes = rounded(image.detach()) if image.is_floating_point() else image
    return downloaded(planes.permute(1, 2, 0)).numpy()


def rounded(image: Tensor) -> Tensor:
    """Floats as 8-bit samples, rounded and clipped."""
    return image.round().clamp_(0, 255).byte()


def bands(height: int, width: int, device: torch.device) -> list[slice]:
    """The rows of an image, in bands that start on JPEG's grid of 16."""
    pixels = CPU_BAND_PIXELS if device.type == "cpu" else GPU_BAND_PIXELS
    step = 16 * max(4, pixels // width // 16)
    return [slice(top, min(height, top + step)) for top in range(0, height, step)]


def bands_of(planes: Tensor) -> list[slice]:
    """The `bands` of planes (C, H, W)."""
    return bands(planes.shape[1], planes.shape[2], planes.device)
