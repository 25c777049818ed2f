"""How close a file is to its source: PSNR and SSIM, a band at a time."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

#: What identical images report, where the true figure is infinite and JSON has no word for it.
MAX_PSNR = 100.0

_WINDOW = 7
_BAND = 128
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def squared_error(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> float:
    """The mean over all samples of two images (H, W, C)."""
    squares = 0.0
    for top in range(0, len(first), _BAND):
        error = first[top : top + _BAND].astype(np.float32) - second[top : top + _BAND]
        squares += float(np.square(error).sum(dtype=np.float64))
    return squares / first.size


def psnr(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> float:
    """In dB, over all samples of two images (H, W, C)."""
    return min(MAX_PSNR, 10 * math.log10(255**2 / max(squared_error(first, second), 1e-20)))


def ssim(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> float:
    """Mean SSIM of the luma of two images (H, W, 1 or 3), over uniform 7 × 7 windows."""
    total, count = 0.0, 0
    unbias = _WINDOW**2 / (_WINDOW**2 - 1)
    floors = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    for top in range(0, len(first) - _WINDOW + 1, _BAND):
        x, y = (_luma(image[top : top + _BAND + _WINDOW - 1]) for image in (first, second))
        mean_x, mean_y, squares, product = _window_means(np.stack([x, y, x * x + y * y, x * y]))
        means = mean_x * mean_x + mean_y * mean_y
        luminance = (2 * mean_x * mean_y + floors[0]) / (means + floors[0])
        covariance, variances = unbias * (product - mean_x * mean_y), unbias * (squares - means)
        similarity = luminance * (2 * covariance + floors[1]) / (variances + floors[1])
        total += float(similarity.sum(dtype=np.float64))
        count += similarity.size
    return total / count


def _luma(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    values = pixels.astype(np.float32)
    return values @ _LUMA if pixels.shape[2] == 3 else values[..., 0]


def _window_means(planes: NDArray[np.float32]) -> NDArray[np.float32]:
    _, height, width = planes.shape
    rows = np.add.reduce([planes[:, i : height - _WINDOW + 1 + i] for i in range(_WINDOW)])
    sums = np.add.reduce([rows[:, :, i : width - _WINDOW + 1 + i] for i in range(_WINDOW)])
    return sums / _WINDOW**2
