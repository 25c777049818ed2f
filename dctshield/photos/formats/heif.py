"""Decodes HEIC and AVIF, two codecs in one container."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Mapping
from typing import Any

import imagecodecs
import numpy as np
from PIL import AvifImagePlugin

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ColourTags
from dctshield.photos.colour.rendering import rendering_of
from dctshield.photos.formats import avif, avif_image
from dctshield.photos.formats.boxes import Box, boxes, meta_boxes, properties_of
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.formats.samples import Rows, full_scale, rows_of_image, straight
from dctshield.photos.formats.signatures import identify
from dctshield.photos.limits import check_size, several_frames
from dctshield.photos.metadata import Metadata, exif
from dctshield.settings import Settings


def decode_avif(data: bytes, settings: Settings) -> Decoded:
    if not AvifImagePlugin.SUPPORTED:
        raise PhotoError("missing_extra", "this build of Pillow cannot read AVIF")
    properties = _properties(data, "AVIF")
    _check_declared_size(properties, settings)
    image = avif_image.opened(data)
    check_size(image.size, settings)
    if image.is_animated:
        raise several_frames("animated AVIF")
    left, top, width, height = _aperture(properties, image.size)

    def shown(whole: Rows) -> Rows:
        return lambda span: whole(slice(top + span.start, top + span.stop))[:, left : left + width]

    rows = in_8_bits = shown(rows_of_image(image))
    if bits := _hdr_bits(properties):
        deep = np.atleast_3d(imagecodecs.avif_decode(data, numthreads=1))
        rows = shown(lambda span: full_scale(deep[span], bits))
    metadata, parts = Metadata.of_info(image.info), None
    if avif.MARKER_START in data:
        with contextlib.suppress(PhotoError):
            parts = avif.split(data)
    return Decoded(
        size=(width, height),
        rows=rows,
        # Archives hold fingerprints of Pillow's 8-bit samples, and takedowns follow them.
        fingerprint_rows=in_8_bits,
        # Pillow restates the container's rotation as EXIF, and leaves it to be applied.
        orientation=exif.orientation_of(metadata.exif),
        colour=_colour(properties, image.info),
        metadata=metadata,
        parts=parts,
    )


def is_hdr_avif(data: bytes) -> bool:
    """Whether the file is an AVIF whose colours need more than 8 bits. Decodes no pixels.

    Releases up to 0.2.0 read those at 8 bits, so the files that they made have wrong colours.
    """
    try:
        return identify(data) == "AVIF" and bool(_hdr_bits(_properties(data, "AVIF")))
    except (PhotoError, LookupError, ValueError, struct.error):
        return False


def decode_heic(data: bytes, settings: Settings) -> Decoded:
    try:
        import pillow_heif
    except ImportError as error:
        raise PhotoError("missing_extra", "HEIC needs the package pillow-heif") from error

    properties = _properties(data, "HEIC")
    _check_declared_size(properties, settings)
    if not properties and b"moov" in dict(boxes(memoryview(data))):
        raise several_frames("HEIC")
    file = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    image = file[file.primary_index]
    check_size(image.size, settings)
    if (len(file) > 1 and not _is_stereo(data)) or data[8:12] in (b"msf1", b"hevc", b"hevx"):
        raise several_frames("HEIC")
    # The array is as wide as a padded row.
    samples = np.atleast_3d(np.asarray(image))[:, : image.size[0]]
    blended = image.premultiplied_alpha
    metadata = Metadata.of_info(image.info)
    return Decoded(
        size=image.size,
        rows=lambda span: straight(samples[span]) if blended else samples[span],
        # libheif has applied the container's rotation, which EXIF only repeats.
        applied=metadata.orientation,
        colour=_colour(properties, image.info),
        metadata=metadata,
    )


def _is_stereo(data: bytes) -> bool:
    """A spatial photo holds a view for each eye beside its main picture."""
    return b"ster" in dict(boxes(meta_boxes(data).get(b"grpl", memoryview(b""))))


def _properties(data: bytes, name: str) -> list[Box]:
    """The main image's properties. A grid may leave its colour and its coding to its tiles."""
    meta = meta_boxes(data, name)
    if b"pitm" not in meta:
        return []
    own = properties_of(meta, int.from_bytes(meta[b"pitm"][4:]))
    every = list(boxes(dict(boxes(meta[b"iprp"]))[b"ipco"]))
    for kind in {b"colr", b"av1C"} - dict(own).keys():
        own += [box for box in every if box[0] == kind][:1]
    return own


def _check_declared_size(properties: list[Box], settings: Settings) -> None:
    """Refuses a size past the limits before any codec sees the file."""
    if size := dict(properties).get(b"ispe"):
        check_size((int.from_bytes(size[4:8]), int.from_bytes(size[8:12])), settings)


def _hdr_bits(properties: list[Box]) -> int | None:
    """An AVIF's depth, if it is over 8 bits and converting its colours would magnify rounding."""
    flags = dict(properties).get(b"av1C", bytes(3))[2]
    bits = 8 if not flags & 0x40 else 12 if flags & 0x20 else 10
    if bits == 8 or rendering_of(_colour(properties, {}), grey=False, deep=True).keeps_samples:
        return None
    return bits


def _colour(properties: list[Box], info: Mapping[Any, Any]) -> ColourTags:
    profile, codes = info.get("icc_profile", b""), None
    if stated := info.get("nclx_profile"):
        codes = stated["color_primaries"], stated["transfer_characteristics"]
    for kind, content in properties:
        if kind == b"colr" and content[:4] == b"nclx":
            codes = struct.unpack_from(">HH", content, 4)
        elif kind == b"colr" and content[:4] in (b"prof", b"rICC"):
            profile = bytes(content[4:])
    return ColourTags(profile=profile, codes=codes)


def _aperture(properties: list[Box], size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Left, top, width and height of what is shown. Pillow would return what was cropped away."""
    content = dict(properties).get(b"clap")
    if content is None:
        return 0, 0, *size
    numbers = struct.unpack_from(">4IiIiI", content)
    width, height, across, down = (numbers[at] / numbers[at + 1] for at in range(0, 8, 2))
    left, top = round((size[0] - width) / 2 + across), round((size[1] - height) / 2 + down)
    if min(left, top, width - 1, height - 1, size[0] - left - width, size[1] - top - height) < 0:
        raise PhotoError("corrupt", "the AVIF file's crop lies outside its image")
    return left, top, int(width), int(height)
