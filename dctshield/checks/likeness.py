"""Likeness: how much of a picture's detail is still there, in its place, after a round trip."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional

#: The detail that counts lies between these sizes, in pixels of the editor's view. Finer detail is
#: grain, which a VAE redraws anyway. Coarser detail is light and colour, which no noise moves much.
FINEST, COARSEST = 3, 17


def detail(images: Tensor, mask: Tensor | None = None) -> Tensor:
    """Of images (N, C, H, W), inside a mask (H, W) from 0 to 1. Each channel's mean is removed."""
    band = _blurred(images, FINEST) - _blurred(images, COARSEST)
    band = band - band.mean((2, 3), keepdim=True)
    return band if mask is None else band * mask.sqrt()


def correlation(first: Tensor, second: Tensor) -> Tensor:
    """(N,): from -1 to 1, for two `detail`s. Brightness and contrast do not count."""
    return functional.cosine_similarity(first.flatten(1), second.flatten(1))


def likeness(first: Tensor, second: Tensor) -> Tensor:
    """(N,): the correlation of the detail of images (N, C, H, W)."""
    return correlation(detail(first), detail(second))


def _blurred(images: Tensor, side: int) -> Tensor:
    for size, padding in (((side, 1), (side // 2, 0)), ((1, side), (0, side // 2))):
        images = functional.avg_pool2d(images, size, 1, padding, count_include_pad=False)
    return images
