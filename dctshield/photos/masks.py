"""Reads a mask as people save one, and fits it to its photo."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dctshield.errors import PhotoError
from dctshield.photos.formats.decoded import Decoded, turned
from dctshield.photos.formats.decoding import decode, decoder_errors
from dctshield.photos.limits import MAX_SIDE
from dctshield.settings import Settings

Mask = NDArray[np.bool_]

#: A mask with more than this share of middle greys is more likely a photo or a depth map.
_MOST_GREY = 0.4
#: Two readings of a mask are the same if their overlap is this share of their union.
_SAME = 0.95


def read_mask(data: bytes, photo: Decoded, size: tuple[int, int], settings: Settings) -> Mask:
    """(height, width) for the output's `size`, upright, True on the subject."""
    try:
        # The limit on a side is the output's, and so not a mask's.
        source = decode(data, dataclasses.replace(settings, max_side=MAX_SIDE))
        with decoder_errors():
            samples, alpha = source.upright(lambda samples: samples)
    except PhotoError as error:
        kind = error.kind if error.kind in ("out_of_memory", "missing_extra") else "mask_unreadable"
        raise PhotoError(kind, f"the mask cannot be read: {error}") from error
    subject = _subject(samples, alpha)
    if not subject.any():
        raise PhotoError("mask_empty", "the mask has no white, so it would protect nothing")
    stated = (source.orientation or source.applied) is not None
    return resized_mask(_upright(subject, stated, photo), size)


def _subject(samples: NDArray[Any], alpha: NDArray[np.uint8] | None) -> Mask:
    level = samples[..., 0]
    for channel in range(1, samples.shape[2]):
        level = np.maximum(level, samples[..., channel])
    opaque = None if alpha is None else alpha > alpha.max() // 2
    if opaque is not None:
        level = level * opaque
    top = int(level.max())
    if opaque is not None and opaque.any() and not opaque.all():
        if top < np.iinfo(samples.dtype).max // 8:
            raise _ambiguous("is black on transparent, and either could be the subject")
        if _fault(samples, level, top, opaque, most_grey=0.1):
            return opaque  # a cut-out, or paint of any colour on an empty layer
    elif top and (fault := _fault(samples, level, top, None, _MOST_GREY)):
        raise _ambiguous(fault)
    return level > top // 2


def _fault(
    samples: NDArray[Any], level: NDArray[Any], top: int, opaque: Mask | None, most_grey: float
) -> str | None:
    """Why this is not a light subject on black; None if it is."""
    step = max(1, int((level.size / 2**20) ** 0.5))
    shown = np.s_[...] if opaque is None else opaque[::step, ::step]
    colours = samples[::step, ::step][shown].reshape(-1, samples.shape[2]).astype(np.int32)
    levels = level[::step, ::step][shown].reshape(-1)
    marked = colours[levels > 0]
    if (marked == marked[:1]).all():  # One colour on black: 0 and 1, or a palette's first two.
        return None
    if top < 32:
        return f"has several values from 0 to {top}, like a map of labels"
    if (np.ptp(colours, axis=1) > top / 4).mean() > 0.001:
        return "has several colours"
    if ((levels > top / 5) & (levels < top * 4 / 5)).mean() > most_grey:
        return "is largely grey"
    return None


def _ambiguous(fault: str) -> PhotoError:
    return PhotoError("mask_ambiguous", f"the mask {fault}; save the subject as white on black")


def _upright(subject: Mask, stated: bool, photo: Decoded) -> Mask:
    """A mask is drawn on the photo as it is shown, or computed from its pixels as stored."""
    orientation = photo.orientation or photo.applied or 1
    width, height = photo.size[::-1] if (photo.orientation or 1) >= 5 else photo.size
    readings = [subject, turned(subject, orientation)]
    fitting = [mask for mask in readings if _same_shape(mask.shape, (height, width))]
    if not fitting:
        raise PhotoError(
            "mask_mismatch",
            f"the mask is {subject.shape[1]} × {subject.shape[0]} and the upright photo "
            f"{width} × {height}, which is another shape",
        )
    # Where the decoder turns the photo, no program shows the stored pixels.
    if len(fitting) == 2 and not stated and (photo.orientation or 1) != 1:
        shown, stored = (resized_mask(mask, (256, 256)) for mask in fitting)
        if (shown & stored).sum() < _SAME * (shown | stored).sum():
            raise PhotoError(
                "mask_ambiguous",
                f"the photo has EXIF orientation {orientation}, and the mask fits it both as shown "
                "and as stored; give the mask orientation 1 if it matches the photo as shown, "
                f"or {orientation} if it matches the stored pixels",
            )
    return fitting[0]


def _same_shape(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one could be the other resized, to within a pixel or 1%."""
    small, large = sorted((one, other), key=max)
    scale = max(small) / max(large)
    return all(abs(a - b * scale) <= max(1, a / 100) for a, b in zip(small, large, strict=True))


def resized_mask(mask: Mask, size: tuple[int, int]) -> Mask:
    """Shrinking keeps every pixel that the subject touches, so that no thin part is lost."""
    height, width = mask.shape
    if size == (width, height):
        return np.ascontiguousarray(mask)
    if size[0] * size[1] > mask.size:
        grown = Image.fromarray(mask * np.uint8(255)).resize(size, Image.Resampling.BILINEAR)
        return np.asarray(grown) > 127
    rows = np.logical_or.reduceat(mask, np.arange(size[1]) * height // size[1], axis=0)
    return np.logical_or.reduceat(rows, np.arange(size[0]) * width // size[0], axis=1)
