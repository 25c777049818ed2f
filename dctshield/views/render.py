"""Views of an image, differentiably. A crop and a resize are one matrix for each axis."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dctshield.jpeg import codec
from dctshield.views.view import Span, View


def _cubic(x: Tensor) -> Tensor:
    x = x.abs()
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


#: Pillow's filters: half the width, and the shape within it.
_FILTERS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "box": (0.5, torch.ones_like),
    "bilinear": (1, lambda x: 1 - x.abs()),
    "bicubic": (2, _cubic),
    "lanczos": (3, lambda x: torch.sinc(x) * torch.sinc(x / 3)),
}


def resampling(span: Span, name: str, extent: int, samples: int, device: torch.device) -> Tensor:
    """The matrix to a span's pixels, from `samples` that cover the photo's `extent` pixels."""
    support, shape = _FILTERS[name]
    scale = samples / extent
    width = max(1, span.shrink * scale)
    taps = math.ceil(support * width)
    outputs = torch.arange(span.first, span.last, device=device)[:, None]
    centres = (span.start + (outputs + 0.5) * span.shrink) * scale
    inputs = centres.long() + torch.arange(-taps, taps + 1, device=device)
    offsets = (inputs + 0.5 - centres) / width
    kept = (inputs >= math.floor(span.start * scale)) & (inputs < min(samples, span.stop * scale))
    weights = shape(offsets) * (kept & (offsets > -support) & (offsets <= support))
    matrix = weights.new_zeros(len(weights), samples)
    return matrix.scatter_add_(1, inputs.clamp(0, samples - 1), weights / weights.sum(1, True))


def matrices(view: View, size: tuple[int, int], image: Tensor) -> list[Tensor]:
    """Down and across, for an image (C, h, w) of the whole of a photo of (width, height)."""
    axes = zip((view.down, view.across), size[::-1], image.shape[1:], strict=True)
    return [resampling(span, view.filter, extent, n, image.device) for span, extent, n in axes]


def render(view: View, size: tuple[int, int], shown: Callable[[View], Tensor]) -> Tensor:
    """A view (C, height, width) from 0 to 255. `shown` crops and resizes the photo itself."""
    if view.served is None:
        image = shown(view)
    else:
        copy = render(view.served, size, shown)
        down, across = matrices(view, size, copy)
        image = down @ copy @ across.T
    image = image.clamp(0, 255)
    if view.quality is None:
        return image
    return codec.decode(codec.encode(image[None], view.quality), view.quality, view.shape[::-1])[0]
