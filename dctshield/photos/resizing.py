"""Shrinks a photo, together with everything that depends on its size."""

from __future__ import annotations

import dataclasses

import numpy as np
from PIL import Image

from dctshield.errors import PhotoError
from dctshield.photos.formats.decoded import strips
from dctshield.photos.masks import resized_mask
from dctshield.photos.photo import Photo
from dctshield.pixels import Pixels, fitted

#: Up to this alpha, under 1%, a pixel's colour cannot be seen. Soft erasers leave such pixels.
_UNSEEN = 2


def shrunk(photo: Photo, long_side: int | None) -> Photo:
    """The photo with at most `long_side` pixels on its longer side. It is never enlarged.

    Its transparency, its mask and a panorama's sizes shrink with it, and its print size stays.
    The result has no `earlier` file, so it is always protected anew.
    """
    size = fitted(photo.size, long_side)
    if size == photo.size:
        return dataclasses.replace(photo, earlier=None)
    samples, channels = _resampled(photo, size), photo.pixels.shape[2]
    pixels, alpha = np.ascontiguousarray(samples[..., :channels]), None
    if photo.alpha is not None and samples[..., -1].min() < 255:
        alpha = samples[..., -1].copy()
        erase_unseen(pixels, alpha)
    return dataclasses.replace(
        photo,
        pixels=pixels,
        alpha=alpha,
        mask=None if photo.mask is None else resized_mask(photo.mask, size),
        metadata=photo.metadata.resized(photo.size, size),
        earlier=None,
    )


def erase_unseen(pixels: Pixels, alpha: Pixels) -> None:
    """A cut-out still holds its erased background. Paint that over with the subject's mean."""
    total, count = np.zeros(pixels.shape[2]), 0
    for strip in strips(*alpha.shape[::-1]):
        seen = pixels[strip][alpha[strip] > _UNSEEN]
        total, count = total + seen.sum(axis=0), count + len(seen)
    if not count:
        raise PhotoError("invisible", "every pixel of the image is transparent")
    for strip in strips(*alpha.shape[::-1]):
        pixels[strip][alpha[strip] <= _UNSEEN] = np.rint(total / count)


def _resampled(photo: Photo, size: tuple[int, int]) -> Pixels:
    """Lanczos across in strips, then down: Pillow's own result, without its full-size copy."""
    mode = ("L" if photo.pixels.shape[2] == 1 else "RGB") + ("" if photo.alpha is None else "A")
    weighted = mode.replace("A", "a")  # premultiplied, so that hidden colour does not spread
    narrow = Image.new(weighted, (size[0], photo.size[1]))
    for strip in strips(*photo.size):
        samples = photo.pixels[strip]
        if photo.alpha is not None:
            samples = np.dstack([samples, photo.alpha[strip]])
        image = Image.fromarray(samples[..., 0] if mode == "L" else samples).convert(weighted)
        image = image.resize((size[0], image.height), Image.Resampling.LANCZOS)
        narrow.paste(image, (0, strip.start))
    return np.atleast_3d(np.array(narrow.resize(size, Image.Resampling.LANCZOS).convert(mode)))
