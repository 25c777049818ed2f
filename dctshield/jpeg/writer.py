"""Write levels as a JPEG file, with no second quantization."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence

import jpeglib
import numpy as np
from torch import Tensor

from dctshield.jpeg.tables import tables

_LIBRARY = "turbo210"
_START_OF_FRAME, _START_OF_SCAN = 0xC0, 0xDA


def write_jpeg(levels: Sequence[Tensor], quality: int, size: tuple[int, int]) -> bytes:
    """A baseline JFIF file for int16 planes (components, rows, columns, 8, 8) on the host.

    Threads may write side by side. jpeglib has global state only where it reads a file's markers,
    and it lets go of the GIL while it writes.
    """
    components = [component for plane in levels for component in plane.numpy()]
    used = tables(quality).numpy()[: len(levels)].astype(np.uint16)
    with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
        if jpeglib.version.get() != _LIBRARY:  # Setting it loads the library again.
            jpeglib.version.set(_LIBRARY)
        image = jpeglib.from_dct(*components, qt=used)
        image.width, image.height = size
        sampling = [[2, 2], [1, 1], [1, 1]] if len(levels) == 2 else [[1, 1]]
        image.samp_factor = np.array(sampling)
        image.write_dct(file.name, flags=["+OPTIMIZE_CODING"])
        return _numbered_from_one(bytearray(file.read()))


def _numbered_from_one(data: bytearray) -> bytes:
    """Give the components the ids 1, 2 and 3, as JFIF demands; jpeglib counts from 0."""
    at = 2
    while True:
        marker = data[at + 1]
        if marker in (_START_OF_FRAME, _START_OF_SCAN):
            count_at, stride = (at + 9, 3) if marker == _START_OF_FRAME else (at + 4, 2)
            for index in range(data[count_at]):
                data[count_at + 1 + stride * index] = index + 1
        if marker == _START_OF_SCAN:
            return bytes(data)
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
