"""Opens an AVIF with Pillow, free of the pixel limit that the host program gave Pillow.

From 13.1, Pillow decodes no frame of more than half of `Image.MAX_IMAGE_PIXELS`. That is 45 MP,
which is less than many cameras take, and it can only be raised for the whole process.
"""

from __future__ import annotations

import io
from typing import Any

from PIL.AvifImagePlugin import AvifImageFile


def opened(data: bytes) -> AvifImageFile:
    """The file, with no pixel decoded yet. libavif's own limit of 268 MP still holds."""
    image = AvifImageFile(io.BytesIO(data))
    image._decoder = _Unlimited(image._decoder)
    return image


class _Unlimited:
    """Stands in for Pillow's decoder, and turns a limit that it is given into 0, which is none."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    def get_frame(self, number: int, *limits: int) -> Any:
        return self._decoder.get_frame(number, *(0 for _ in limits))
