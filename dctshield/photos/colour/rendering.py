"""Brings samples to 8 bits that look as the source did: kept, converted or tone-mapped."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from dctshield.errors import PhotoError
from dctshield.photos.colour import profiles
from dctshield.photos.colour.profiles import (
    P3_SPACE,
    SAMPLES,
    SRGB_CURVE,
    SRGB_SPACE,
    ColourTags,
    Space,
)

#: (rows, width, channels), of 8 or 16 bits.
Samples = NDArray[Any]

#: Pillow will not open a PNG with a larger profile.
_MOST_PROFILE_BYTES = 2**20 - 1
#: The light, in cd/m², of white paper in HDR (ITU-R BT.2408).
_REFERENCE_WHITE = 203
#: HDR light below this share of the reference white is left as it is.
_KNEE = 0.5
#: From 16-bit linear light to the nearest 8-bit sRGB sample.
_ENCODE = np.rint(np.interp(SAMPLES, SRGB_CURVE, SAMPLES) * 255).astype(np.uint8)


@dataclass(frozen=True)
class Rendering:
    """How to make a file's samples into a photo's pixels, and the profile of those."""

    convert: Callable[[Samples], NDArray[np.uint8]]
    profile: bytes | None

    @property
    def keeps_samples(self) -> bool:
        return self.convert is to_8_bits


def to_8_bits(samples: Samples) -> NDArray[np.uint8]:
    if samples.dtype == np.uint8:
        return samples
    return ((samples.astype(np.uint32) + 128) // 257).astype(np.uint8)


def rendering_of(tags: ColourTags, *, grey: bool, deep: bool) -> Rendering:
    """Keep the file's colour space, unless 8 bits cannot carry it."""
    if tags == ColourTags():
        return Rendering(to_8_bits, None)
    profile = profiles.usable(tags.profile, b"GRAY" if grey else b"RGB ")
    if tags.codes and tags.codes[1] in (profiles.PQ, profiles.HLG):
        profile = None  # One beside HDR codes is a stand-in for viewers that do not know them.
    space = profiles.space_of_profile(profile) if profile else profiles.space_of_tags(tags)
    if space and (space.hdr or _is_linear(space) or (deep and _is_very_wide(space))):
        target = SRGB_SPACE if grey or space.has_srgb_primaries else P3_SPACE
        return Rendering(_conversion(space, target), profiles.profile_of(target, grey))
    if profile and len(profile) > _MOST_PROFILE_BYTES:
        transform = to_srgb(profile, "L" if grey else "RGB")

        def convert(samples: Samples) -> NDArray[np.uint8]:
            image = Image.fromarray(to_8_bits(samples[..., 0] if grey else samples))
            return np.asarray(transform(image))[..., : samples.shape[2]]

        return Rendering(convert, None)
    return Rendering(to_8_bits, profile or (profiles.profile_of(space, grey) if space else None))


def to_srgb(profile: bytes, mode: str) -> Callable[[Image.Image], Image.Image]:
    """LittleCMS's conversion, as photo editors set it up."""
    try:
        return ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            flags=ImageCms.Flags.BLACKPOINTCOMPENSATION,
        ).apply
    except ImageCms.PyCMSError as error:
        raise PhotoError("corrupt", f"the colour profile is damaged: {error}") from error


def _is_linear(space: Space) -> bool:
    """Whether the shadows get too few of 256 levels. Gamma 1.8 gives 0.29 here, and 1 gives 0.5."""
    return bool(space.curves[1][32768] > 0.38)


def _is_very_wide(space: Space) -> bool:
    """Whether 256 levels are spread too thinly: true of ProPhoto, and not of Adobe RGB."""
    return bool(np.linalg.det(space.matrix) > 2 * np.linalg.det(SRGB_SPACE.matrix))


def _conversion(space: Space, target: Space) -> Callable[[Samples], NDArray[np.uint8]]:
    curves = [_hdr_curve(space.hdr)] * 3 if space.hdr else space.curves
    tables = [curve.astype(np.float32) for curve in curves]
    matrix = np.linalg.solve(target.matrix, space.matrix).T.astype(np.float32)
    luminance = space.matrix[1].astype(np.float32)

    def convert(samples: Samples) -> NDArray[np.uint8]:
        step, colour = 257 if samples.dtype == np.uint8 else 1, samples.shape[2] == 3
        planes = [tables[c][::step][samples[..., c]] for c in range(samples.shape[2])]
        light = np.stack(planes, axis=-1)
        if space.hdr == profiles.HLG:  # Its display gamma of 1.2 acts on luminance.
            light *= np.maximum((light @ luminance)[..., None] if colour else light, 0) ** 0.2
            light *= 1000 / _REFERENCE_WHITE
        if colour:
            light = light @ matrix
        if space.hdr:
            light *= _roll_off(light.max(axis=-1, keepdims=True))
        return _ENCODE[np.rint(np.clip(light, 0, 1) * 65535).astype(np.uint16)]

    return convert


def _hdr_curve(transfer: int) -> profiles.Floats:
    """ITU-R BT.2100: PQ to multiples of the reference white, HLG to scene light."""
    if transfer == profiles.HLG:
        upper = (np.exp((SAMPLES - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(SAMPLES <= 0.5, SAMPLES**2 / 3, upper)
    root = SAMPLES ** (32 / 2523)
    share = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return share * 10_000 / _REFERENCE_WHITE


def _roll_off(peak: NDArray[np.float32]) -> NDArray[np.float32]:
    """The gain that fits highlights between the knee and white. One for a pixel keeps its hue."""
    peak = np.maximum(peak, _KNEE)
    excess = (peak - _KNEE) / (1 - _KNEE)
    return (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak
