"""How close a file is to its source: PSNR and SSIM, a band at a time."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from dctshield.jpeg import codec
from dctshield.tensors import bands, bands_of

#: What identical images report, where the true figure is infinite and JSON has no word for it.
MAX_PSNR = 100.0

_WINDOW = 7


def squared_error(first: Tensor, second: Tensor) -> float:
    """The mean over all samples of two 8-bit images (C, H, W)."""
    sums = [(first[:, rows].float() - second[:, rows]).square_().sum() for rows in bands_of(first)]
    return float(torch.stack(sums).sum()) / first.numel()


def psnr(first: Tensor, second: Tensor) -> float:
    """In dB, over all samples of two 8-bit images (C, H, W)."""
    return min(MAX_PSNR, 10 * math.log10(255**2 / max(squared_error(first, second), 1e-20)))


def ssim(first: Tensor, second: Tensor) -> float:
    """Mean SSIM of the luma of two 8-bit images (1 or 3, H, W), over uniform 7 × 7 windows."""
    height, width = (side - _WINDOW + 1 for side in first.shape[1:])
    unbias = _WINDOW**2 / (_WINDOW**2 - 1)
    least = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    sums = []
    for rows in bands(height, width, first.device):
        x, y = (
            codec.to_components(image[:, rows.start : rows.stop + _WINDOW - 1].float())[0]
            for image in (first, second)
        )
        mean_x, mean_y, squares, product = map(_window_means, (x, y, x * x + y * y, x * y))
        means = mean_x * mean_x + mean_y * mean_y
        luminance = (2 * mean_x * mean_y + least[0]) / (means + least[0])
        covariance, variances = unbias * (product - mean_x * mean_y), unbias * (squares - means)
        sums.append((luminance * (2 * covariance + least[1]) / (variances + least[1])).sum())
    return float(torch.stack(sums).sum()) / (height * width)


def _window_means(plane: Tensor) -> Tensor:
    for axis in (0, 1):
        shifted = plane.unfold(axis, _WINDOW, 1).unbind(-1)
        plane = shifted[0] + shifted[1]
        for other in shifted[2:]:
            plane += other
    return plane.div_(_WINDOW**2)
