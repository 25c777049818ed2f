"""The control that stands beside every figure of protection: random noise of the same PSNR."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

#: About how many samples the search for the noise's strength looks at, and a band holds.
_SAMPLES = 2**18


def with_noise(
    pixels: NDArray[np.uint8], psnr: float, subject: NDArray[np.bool_] | None = None, seed: int = 0
) -> NDArray[np.uint8]:
    """A photo (H, W, C) with white noise on its subject (H, W), at `psnr` over the whole photo.

    The strength is searched for, since rounding and clipping both change the error.
    """
    noisy = pixels.copy()
    samples = noisy.reshape(-1, noisy.shape[2]) if subject is None else noisy[subject]
    wanted = 255**2 / 10 ** (psnr / 10) * pixels.size / samples.size
    if wanted * samples.size < 1:  # Less than one sample by one level.
        return noisy
    probe = samples[:: samples.size // _SAMPLES + 1].astype(np.float32)
    noise = np.random.default_rng(seed).standard_normal(probe.shape, np.float32)
    low, high = 0.0, 255.0
    for _ in range(20):
        middle = (low + high) / 2
        error = np.square(_added(probe, middle * noise) - probe).mean()
        low, high = (middle, high) if error < wanted else (low, middle)
    generator = np.random.default_rng(seed)
    for band in np.array_split(samples, samples.size // _SAMPLES + 1):
        band[:] = _added(band, high * generator.standard_normal(band.shape, np.float32))
    if subject is not None:
        noisy[subject] = samples
    return noisy


def _added(
    samples: NDArray[np.float32 | np.uint8], noise: NDArray[np.float32]
) -> NDArray[np.float32]:
    return np.rint(noise + samples).clip(0, 255)
