"""From a file's bytes to a `Photo`."""

from __future__ import annotations

import dataclasses

import numpy as np

from dctshield.photos.colour import profiles
from dctshield.photos.colour.rendering import rendering_of
from dctshield.photos.fingerprint import fingerprint_of
from dctshield.photos.formats.decoded import strips
from dctshield.photos.formats.decoding import decode, decoder_errors
from dctshield.photos.marker import earlier_result
from dctshield.photos.masks import read_mask
from dctshield.photos.photo import Photo
from dctshield.photos.resizing import erase_unseen, shrunk
from dctshield.photos.sidecars import with_sidecar
from dctshield.pixels import fitted
from dctshield.settings import Settings


def read_photo(
    data: bytes, settings: Settings, mask: bytes | None = None, sidecar: bytes | None = None
) -> Photo:
    """Decode a file to upright 8-bit pixels, with the metadata that `settings` keep.

    `mask` and `sidecar` are the bytes of the photo's mask and of its XMP sidecar. Raises
    `PhotoError` if any of the three cannot be used. Safe to call from many threads.
    """
    source = decode(data, settings)
    if sidecar:
        source = with_sidecar(source, sidecar)
    with decoder_errors():
        fingerprint = fingerprint_of(source)
        rendering = rendering_of(source.colour, grey=source.grey, deep=source.deep)
        pixels, alpha = source.upright(rendering.convert)
        # Let go of the decoder's copy of the image before another is made.
        source = dataclasses.replace(source, rows=pixels.__getitem__, fingerprint_rows=None)
        whole = pixels.shape[1], pixels.shape[0]
        size = fitted(whole, settings.max_side)
        turned = (source.orientation or source.applied or 1) >= 5
        photo = Photo(
            pixels=pixels,
            alpha=alpha,
            mask=None if mask is None else read_mask(mask, source, size, settings),
            profile=rendering.profile,
            metadata=source.metadata.under(settings.metadata).resized(whole, whole, turned),
            fingerprint=fingerprint,
        )
        # A marker's figures hold for the samples as they are stored, not turned or converted.
        as_stored = size == whole and source.orientation in (None, 1) and rendering.keeps_samples
        if source.parts and source.parts.marker and as_stored:
            earlier = earlier_result(source.parts, photo, settings)
            if earlier:
                return dataclasses.replace(photo, earlier=earlier)
        if alpha is not None:
            erase_unseen(pixels, alpha)
        return shrunk(_grey_if_neutral(photo), settings.max_side)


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
