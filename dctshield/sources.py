"""Turning the forms in which Python code holds a photo into a file's bytes."""

from __future__ import annotations

import io
import os
from typing import IO

import numpy as np
from PIL import Image, PngImagePlugin

from dctshield.errors import PhotoError

PhotoLike = (
    bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes] | Image.Image | np.ndarray
)

_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def bytes_of(source: PhotoLike, limit: int) -> bytes:
    """The file itself, or a lossless one for an image or array. `limit` bounds a file's size."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, np.ndarray):
        return _encoded(_image_of(source))
    if isinstance(source, Image.Image):
        return _encoded(source)
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return bytes_of(file, limit)
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise TypeError(
            "a photo or mask is bytes, a path, a file opened with 'rb', a PIL image or a NumPy "
            f"array, not {type(source).__name__}"
        )
    data = bytearray()
    while block := source.read(2**20):
        data += block
        if len(data) > limit:
            name = getattr(source, "name", "the file")
            raise PhotoError("too_large", f"{name} is larger than max_bytes, {limit:,}")
    return bytes(data)


def _image_of(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    grey = array.ndim == 2 and array.dtype in (np.uint8, np.bool_)
    colour = array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype == np.uint8
    if not (array.size and (grey or colour)):
        raise TypeError(
            "an array must be uint8 of shape (H, W), (H, W, 3) or (H, W, 4), or a bool mask "
            f"(H, W), not {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)


def _encoded(image: Image.Image) -> bytes:
    """A file of the image, with its profile, orientation, print size and credits."""
    image.load()
    buffer = io.BytesIO()
    kept = {key: image.info[key] for key in ("icc_profile", "exif", "dpi") if image.info.get(key)}
    xmp = image.info.get("xmp")
    if image.mode in _PNG_MODES:
        text = PngImagePlugin.PngInfo()
        if xmp:
            text.add_itxt("XML:com.adobe.xmp", xmp)
        image.save(buffer, "PNG", compress_level=1, pnginfo=text, **kept)
    else:
        image.save(buffer, "TIFF", compression="raw", **kept)
    return buffer.getvalue()
