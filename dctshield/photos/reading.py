"""From a file's bytes to a `Photo`."""

from __future__ import annotations

import dataclasses

import numpy as np
from PIL import Image

from dctshield.errors import PhotoError
from dctshield.photos.colour import profiles
from dctshield.photos.colour.rendering import rendering_of
from dctshield.photos.fingerprint import fingerprint_of
from dctshield.photos.formats.decoded import strips
from dctshield.photos.formats.decoding import decode, decoder_errors
from dctshield.photos.marker import earlier_result
from dctshield.photos.masks import read_mask
from dctshield.photos.photo import Photo
from dctshield.pixels import Pixels, fitted
from dctshield.settings import Settings

#: Up to this alpha, under 1%, a pixel's colour cannot be seen. Soft erasers leave such pixels.
_UNSEEN = 2


def read_photo(data: bytes, settings: Settings, mask: bytes | None = None) -> Photo:
    """Decode a file to upright 8-bit pixels, with the metadata that `settings` keep.

    Raises `PhotoError` for a file or mask that cannot be used. Safe to call from many threads.
    """
    source = decode(data, settings)
    with decoder_errors():
        fingerprint = fingerprint_of(source)
        rendering = rendering_of(source.colour, grey=source.grey, deep=source.deep)
        pixels, alpha = source.upright(rendering.convert)
        # Let go of the decoder's copy of the image before another is made.
        source = dataclasses.replace(source, rows=pixels.__getitem__)
        whole = pixels.shape[1], pixels.shape[0]
        size = fitted(whole, settings.max_side)
        photo = Photo(
            pixels=pixels,
            alpha=alpha,
            mask=None if mask is None else read_mask(mask, source, size, settings),
            profile=rendering.profile,
            metadata=source.metadata.under(settings.metadata),
            fingerprint=fingerprint,
        )
        # A marker's figures hold for the samples as they are stored, not turned or converted.
        as_stored = size == whole and source.orientation in (None, 1) and rendering.keeps_samples
        if source.parts and source.parts.marker and as_stored:
            earlier = earlier_result(source.parts, photo, settings)
            if earlier:
                return dataclasses.replace(photo, earlier=earlier)
        if alpha is not None:
            _erase_unseen(pixels, alpha)
        return _shrunk(_grey_if_neutral(photo), size)


def _erase_unseen(pixels: Pixels, alpha: Pixels) -> None:
    """A cut-out still holds its erased background. Paint that over with the subject's mean."""
    total, count = np.zeros(pixels.shape[2]), 0
    for strip in strips(*alpha.shape[::-1]):
        seen = pixels[strip][alpha[strip] > _UNSEEN]
        total, count = total + seen.sum(axis=0), count + len(seen)
    if not count:
        raise PhotoError("invisible", "every pixel of the image is transparent")
    for strip in strips(*alpha.shape[::-1]):
        pixels[strip][alpha[strip] <= _UNSEEN] = np.rint(total / count)


def _grey_if_neutral(photo: Photo) -> Photo:
    """A black-and-white photo saved as RGB gets one channel, and so no coloured noise."""
    pixels = photo.pixels
    # Lossy WebP's rounding leaves the channels of a grey one level apart.
    if pixels.shape[2] == 1 or any(
        np.abs(pixels[strip, :, channel].astype(np.int16) - pixels[strip, :, 1]).max() > 1
        for strip in strips(*photo.size)
        for channel in (0, 2)
    ):
        return photo
    space = profiles.space_of_profile(photo.profile) if photo.profile else profiles.SRGB_SPACE
    if not space or not all(np.array_equal(space.curves[0], curve) for curve in space.curves):
        return photo  # Under this profile, equal samples need not be grey.
    profile = profiles.profile_of(space, grey=True)
    return dataclasses.replace(photo, pixels=pixels[..., 1:2].copy(), profile=profile)


def _shrunk(photo: Photo, size: tuple[int, int]) -> Photo:
    """Lanczos across in strips, then down: Pillow's own result, without its full-size copy."""
    if size == photo.size:
        return photo
    channels = photo.pixels.shape[2]
    mode = ("L" if channels == 1 else "RGB") + ("" if photo.alpha is None else "A")
    weighted = mode.replace("A", "a")  # premultiplied, so that hidden colour does not spread
    narrow = Image.new(weighted, (size[0], photo.size[1]))
    for strip in strips(*photo.size):
        samples = photo.pixels[strip]
        if photo.alpha is not None:
            samples = np.dstack([samples, photo.alpha[strip]])
        image = Image.fromarray(samples[..., 0] if mode == "L" else samples).convert(weighted)
        image = image.resize((size[0], image.height), Image.Resampling.LANCZOS)
        narrow.paste(image, (0, strip.start))
    samples = np.atleast_3d(np.array(narrow.resize(size, Image.Resampling.LANCZOS).convert(mode)))
    pixels, alpha = np.ascontiguousarray(samples[..., :channels]), None
    if photo.alpha is not None and samples[..., -1].min() < 255:
        alpha = samples[..., -1].copy()
        _erase_unseen(pixels, alpha)
    return dataclasses.replace(photo, pixels=pixels, alpha=alpha)
