"""The original, treated as a served copy of it was: what that copy would be with no protection.

A blur, a sharpening or a loss of contrast moves the latent's norm of any photo. So the treatment is
estimated from the two pictures, and applied to the original before they are compared.
"""

from __future__ import annotations

import bisect
import io
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps, JpegImagePlugin

from dctshield.encoding import written_image
from dctshield.errors import PhotoError

#: Pictures are compared at this size to tell whether they are the same.
_THUMBNAIL = (24, 24)
#: The most that two copies of a picture differ there: in grey levels, and as a share of contrast.
_LEVELS_APART, _SHARE_APART = 2.0, 0.15
#: Rings of frequency in an octave, each with a gain of its own.
_RINGS = 2
_MARGIN = 32
_LOSSY = ("WEBP", "AVIF")
#: From RGB to luma and two colour differences.
_COMPONENTS = np.array([[0.3, 0.59, 0.11], [-0.3, -0.59, 0.89], [0.7, -0.59, -0.11]], np.float32)


def fitted(original: Image.Image, copy: Image.Image) -> Image.Image:
    """The original at the copy's size: stretched or cropped to its centre, whichever matches."""
    stretched = original.resize(copy.size, Image.Resampling.LANCZOS)
    cropped = ImageOps.fit(original, copy.size, Image.Resampling.LANCZOS)
    best = min(stretched, cropped, key=lambda image: _distance(image, copy))
    if _distance(best, copy) > 1:
        raise PhotoError(
            "other_picture",
            "the file is another picture than the source, or a crop of it that is not central; "
            "for a crop, give the same crop of the source",
        )
    return best


def filtered(original: Image.Image, copy: Image.Image) -> Image.Image:
    """The original with the copy's mean colour, and its gain in each ring of frequency."""
    # A window keeps the picture's borders out of the estimate, and a margin out of the result.
    window = np.outer(*(np.hanning(side + 2)[1:-1].astype(np.float32) for side in copy.size[::-1]))
    rings, planes = _rings(window.shape, max(copy.size)), []
    wide_rings = _rings([side + 2 * _MARGIN for side in window.shape], max(copy.size))
    for source, served in zip(_components(original), _components(copy), strict=True):
        before, after = (_spectrum((p - p.mean()) * window) for p in (source, served))
        shared, power = (
            np.bincount(rings.ravel(), (spectrum * before.conj()).real.ravel())
            for spectrum in (after, before)
        )
        # Where the original has next to nothing, there is no gain to be estimated.
        gains = (shared + source.size) / (power + source.size)
        wide = np.pad(source - source.mean(), _MARGIN, "symmetric")
        spectrum = _spectrum(wide) * gains.astype(np.float32).take(wide_rings, mode="clip")
        wide = torch.fft.irfft2(torch.from_numpy(spectrum), wide.shape).numpy()
        planes.append(wide[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] + served.mean())
    rgb = np.stack(planes, 2) @ np.linalg.inv(_COMPONENTS).T
    return Image.fromarray(rgb.round().clip(0, 255).astype(np.uint8))


def compressed(original: Image.Image, copy: Image.Image, data: bytes) -> Image.Image:
    """The original, saved as lossily as `data`, which is the file that `copy` was read from."""
    if original.tobytes() == copy.tobytes():
        return original
    if data.startswith(b"\xff\xd8"):
        file = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
        sampling = JpegImagePlugin.get_sampling(file)
        saved = _saved(original, "JPEG", qtables=file.quantization, subsampling=sampling)
    elif kind := next((k for k in _LOSSY if k.encode() in data[:16].upper()), None):
        # These formats do not store their quality. It is the one that gives the copy its size.
        sizes = range(100)
        quality = bisect.bisect(sizes, len(data), key=lambda q: len(_saved(copy, kind, quality=q)))
        saved = _saved(original, kind, quality=quality)
    else:
        return original
    return written_image(saved).convert("RGB")


def _spectrum(plane: NDArray[np.float32]) -> NDArray[np.complex64]:
    """By torch, whose FFT is quicker than numpy's and takes every core."""
    return torch.fft.rfft2(torch.from_numpy(plane)).numpy()


def _rings(shape: Sequence[int], long_side: int) -> NDArray[np.intp]:
    """The ring of each coefficient of a real FFT. The first holds up to four waves a picture."""
    waves = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])) * long_side
    return (np.log2(np.maximum(waves, 4) / 4) * _RINGS).astype(np.intp)


def _saved(image: Image.Image, kind: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def _components(image: Image.Image) -> NDArray[np.float32]:
    return np.tensordot(_COMPONENTS, np.asarray(image, np.float32), (1, 2))


def _distance(first: Image.Image, second: Image.Image) -> float:
    """Above 1 for different pictures. A blur or a change of contrast does not count."""
    before, after = (image.resize(_THUMBNAIL, Image.Resampling.BOX) for image in (first, second))
    expected, found = (_components(image)[0] for image in (filtered(before, after), after))
    return float((found - expected).std() / (_LEVELS_APART + _SHARE_APART * found.std()))
