"""Views of an image: differentiably for the search, and in 8 bits for the check."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from dctshield.jpeg import codec
from dctshield.jpeg.levels import recompressed
from dctshield.views.resampling import resampled, resampling
from dctshield.views.view import View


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


def seen(planes: Tensor, view: View, size: tuple[int, int] | None = None) -> Tensor:
    """A view of 8-bit planes (C, H, W), rounded after each stage as Pillow and libjpeg round.

    `size` is the photo's width and height, if the planes hold a smaller copy of it.
    """
    width, height = size = size or (planes.shape[2], planes.shape[1])
    if view.served:
        planes = seen(planes, view.served, size)
    planes = resampled(planes, 2, view.across, view.filter, width)
    planes = resampled(planes, 1, view.down, view.filter, height)
    return planes if view.quality is None else recompressed(planes, view.quality)
