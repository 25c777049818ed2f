"""The control that stands beside every figure of protection: random noise of the same PSNR."""

from __future__ import annotations

import torch
from torch import Tensor

from dctshield import devices
from dctshield.tensors import bands_of, rounded

#: About how many samples the search for the noise's strength looks at.
_SAMPLES = 2**18


def with_noise(planes: Tensor, psnr: float, subject: Tensor | None = None, seed: int = 0) -> Tensor:
    """8-bit planes (C, H, W) with white noise on their subject (H, W).

    The noise gives `psnr` over the whole photo. Its strength is searched for, since rounding and
    clipping both change the error.
    """
    device, noisy = planes.device, planes.clone()
    count = planes.numel() if subject is None else len(planes) * int(subject.count_nonzero())
    wanted = 255**2 / 10 ** (psnr / 10) * planes.numel() / count
    if wanted * count < 1:  # Less than one sample by one level.
        return noisy
    parts = [
        (noisy[:, rows], slice(None) if subject is None else subject[rows])
        for rows in bands_of(planes)
    ]
    stride = count // _SAMPLES + 1
    probe = torch.cat([band[:, inside].flatten()[::stride].float() for band, inside in parts])
    noise = torch.randn(probe.shape, device=device, generator=devices.seeded(device, seed))
    strength = torch.full((), 128.0, device=device)
    for halving in range(1, 20):
        error = (rounded(probe + strength * noise) - probe).square().mean()
        strength += (wanted - error).sign() * (128 / 2**halving)
    generator = devices.seeded(device, seed)
    for band, inside in parts:
        samples = band[:, inside]
        noise = torch.randn(samples.shape, device=device, generator=generator)
        band[:, inside] = rounded(noise.mul_(strength).add_(samples))
    return noisy
