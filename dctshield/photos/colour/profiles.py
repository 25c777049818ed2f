"""Colour spaces: as files state them, as curves and primaries, and as ICC profiles."""

from __future__ import annotations

import io
import re
import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import ImageCms

from dctshield.errors import PhotoError

Floats = NDArray[np.float64]

#: Code points of ITU-T H.273, which HEIC, AVIF and PNG use: primaries, then transfer.
SRGB_CODES = (1, 13)
PQ, HLG = 16, 18

# x and y of white, red, green and blue.
SRGB = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
DISPLAY_P3 = (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
ADOBE_RGB = (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_PRIMARIES = {
    **dict.fromkeys((0, 1, 2), SRGB),
    4: (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    **dict.fromkeys((6, 7), (0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *DISPLAY_P3[2:]),
    12: DISPLAY_P3,
}
#: Browsers show stills with the video curves as if they had sRGB's, which is None here.
_GAMMAS = {**dict.fromkeys((0, 1, 2, 6, 7, 13, 14, 15, PQ, HLG)), 4: 2.2, 5: 2.8, 8: 1.0}

_D50 = np.array([0.9642, 1.0, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
#: Every 16-bit sample, from 0 to 1.
SAMPLES = np.linspace(0, 1, 65536)
SRGB_CURVE = np.where(SAMPLES < 0.04045, SAMPLES / 12.92, ((SAMPLES + 0.055) / 1.055) ** 2.4)


@dataclass(frozen=True, kw_only=True)
class ColourTags:
    """What a file says of its colours. A usable profile overrules the rest."""

    profile: bytes = b""
    codes: tuple[int, int] | None = None
    gamma: float | None = None
    chromaticities: tuple[float, ...] | None = None


@dataclass(frozen=True, eq=False)
class Space:
    """A colour space of curves and primaries."""

    #: Linear light for each 16-bit sample: one curve for each of red, green and blue.
    curves: tuple[Floats, ...]
    #: (3, 3), from linear RGB to XYZ under D50.
    matrix: Floats
    #: `PQ` or `HLG`, which then stands in for the curves.
    hdr: int | None = None

    @classmethod
    def of(cls, chromaticities: tuple[float, ...], gamma: float | None = None) -> Space:
        xyz = np.array([[x, y, 1 - x - y] for x, y in np.reshape(chromaticities, (4, 2))]).T
        white, primaries = xyz[:, 0] / xyz[1, 0], xyz[:, 1:]
        cones = (_BRADFORD @ _D50) / (_BRADFORD @ white)
        adapt = np.linalg.solve(_BRADFORD, cones[:, None] * _BRADFORD)
        curve = SRGB_CURVE if gamma is None else SAMPLES**gamma
        return cls((curve,) * 3, adapt @ (primaries * np.linalg.solve(primaries, white)))

    @property
    def has_srgb_curves(self) -> bool:
        return all(np.allclose(c[::257], SRGB_CURVE[::257], atol=0.002) for c in self.curves)

    @property
    def has_srgb_primaries(self) -> bool:
        return np.allclose(self.matrix, SRGB_SPACE.matrix, atol=0.003)


SRGB_SPACE = Space.of(SRGB)
P3_SPACE = Space.of(DISPLAY_P3)


def usable(profile: bytes, model: bytes) -> bytes | None:
    """The profile, if it is whole and for this colour model. Viewers ignore any other."""
    size = int.from_bytes(profile[:4])
    if profile[16:20] != model or not 132 <= size <= len(profile):
        return None
    try:
        ImageCms.ImageCmsProfile(io.BytesIO(profile))
    except OSError:
        return None
    return profile[:size]


def space_of_tags(tags: ColourTags) -> Space:
    """The space of a file that has no profile."""
    if tags.codes:
        primaries, transfer = tags.codes
        if primaries not in _PRIMARIES or transfer not in _GAMMAS:
            raise PhotoError(
                "unsupported", f"colour primaries {primaries} with transfer {transfer} are not read"
            )
        space = Space.of(_PRIMARIES[primaries], _GAMMAS[transfer])
        return Space(space.curves, space.matrix, transfer if transfer in (PQ, HLG) else None)
    # Programs write 2.2 when they mean sRGB, and nonsense when they mean nothing.
    gamma = tags.gamma if tags.gamma and 0.1 < tags.gamma < 10 else None
    points = tags.chromaticities or SRGB
    red, green, blue = np.reshape(points[2:], (3, 2))
    if min(points[:2]) < 0.2 or max(points) > 1 or np.linalg.det([green - red, blue - red]) < 0.01:
        points = SRGB
    if gamma and abs(gamma - 2.2) < 0.05 and np.allclose(points, SRGB, atol=0.005):
        return SRGB_SPACE
    return Space.of(points, gamma)


def space_of_profile(profile: bytes) -> Space | None:
    """The space of a grey or RGB profile; None for one that is made of tables."""
    tags = {}
    for index in range(min(int.from_bytes(profile[128:132]), 100, (len(profile) - 132) // 12)):
        name, start, size = struct.unpack_from(">4sII", profile, 132 + 12 * index)
        tags[name] = memoryview(profile)[start : start + size]
    codes = tags.get(b"cicp", b"")[8:10]
    if len(codes) == 2 and codes[1] in (PQ, HLG):
        return space_of_tags(ColourTags(codes=(codes[0], codes[1])))
    # Older HDR profiles say what they are by name alone.
    title = bytes(tags.get(b"desc", b"")[8:]).replace(b"\0", b"")
    if hdr := re.search(rb"(?<![A-Za-z])(PQ|HLG|ST ?2084)", title):
        transfer = HLG if hdr[1] == b"HLG" else PQ
        return space_of_tags(ColourTags(codes=(12 if b"P3" in title else 9, transfer)))
    if b"A2B0" in tags:
        return None
    try:
        if profile[16:20] == b"GRAY":
            return Space((_curve(tags[b"kTRC"]),) * 3, SRGB_SPACE.matrix)
        columns = [np.frombuffer(tags[b"%cXYZ" % c], ">i4", 3, 8) / 65536 for c in b"rgb"]
        return Space(tuple(_curve(tags[b"%cTRC" % c]) for c in b"rgb"), np.array(columns).T)
    except (LookupError, ValueError, ZeroDivisionError):
        return None


def profile_of(space: Space, grey: bool) -> bytes | None:
    """An ICC version 2 profile for `space`; None for sRGB, which needs none."""
    if space.has_srgb_curves and (grey or space.has_srgb_primaries):
        return None

    def point(xyz: Floats) -> bytes:
        return b"XYZ \0\0\0\0" + np.rint(xyz * 65536).astype(">i4").tobytes()

    def table(curve: Floats) -> bytes:
        return b"curv\0\0\0\0\0\0\1\0" + np.rint(curve[::257] * 65535).astype(">u2").tobytes()

    title = b"Grey" if grey else b"Display P3" if space is P3_SPACE else b"RGB"
    tags = {
        b"desc": b"desc" + (len(title) + 1).to_bytes(8) + title + bytes(79),
        b"cprt": b"text\0\0\0\0No copyright\0",
        b"wtpt": point(_D50),
    }
    if grey:
        tags[b"kTRC"] = table(space.curves[1])
    else:
        for letter, column, curve in zip(b"rgb", space.matrix.T, space.curves, strict=True):
            tags |= {b"%cXYZ" % letter: point(column), b"%cTRC" % letter: table(curve)}
    start, index, contents = 132 + 12 * len(tags), b"", b""
    for name, content in tags.items():
        index += struct.pack(">4sII", name, start + len(contents), len(content))
        contents += content + bytes(-len(content) % 4)
    header = struct.pack(
        ">I4xI4s4s4s3H6x4s28x12s48xI",
        *(start + len(contents), 0x02400000, b"mntr", b"GRAY" if grey else b"RGB ", b"XYZ "),
        *(2000, 1, 1, b"acsp", point(_D50)[8:], len(tags)),
    )
    return header + index + contents


def for_rgb(profile: bytes | None) -> bytes | None:
    """The profile for a format that stores grey as RGB, where viewers would ignore a grey one."""
    if not profile or profile[16:20] != b"GRAY":
        return profile
    space = space_of_profile(profile)
    return profile_of(space, grey=False) if space else None


def _curve(tag: memoryview) -> Floats:
    if tag[:4] == b"curv":
        table = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12]), 12)
        if len(table) < 2:
            return SAMPLES ** (table[0] / 256 if len(table) else 1)
        return np.interp(SAMPLES, np.linspace(0, 1, len(table)), table / 65535)
    kind = int.from_bytes(tag[8:10])
    given = (np.frombuffer(tag, ">i4", (1, 3, 4, 5, 7)[kind], 12) / 65536).tolist()
    gamma, a, b, c, d, e, f = given + [1, 1, 0, 0, 0, 0, 0][len(given) :]
    if kind in (1, 2):
        c, d, e, f = 0, -b / a, c, c
    with np.errstate(all="ignore"):
        curve = np.where(d <= SAMPLES, np.maximum(a * SAMPLES + b, 0) ** gamma + e, c * SAMPLES + f)
    return np.clip(curve, 0, 1)
