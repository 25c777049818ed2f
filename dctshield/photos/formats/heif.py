"""Decodes HEIC and AVIF, two codecs in one container."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ColourTags
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.formats.samples import rows_of_image, straight
from dctshield.photos.limits import check_size, several_frames, truncated
from dctshield.photos.metadata import Metadata, exif
from dctshield.settings import Settings

_Box = tuple[bytes, memoryview]


def metadata_in(info: Mapping[Any, Any]) -> Metadata:
    """From the `info` of a Pillow or pillow-heif image."""
    block = info.get("exif") or b""
    return Metadata(exif=block.removeprefix(b"Exif\0\0"), xmp=(info.get("xmp") or b"",))


def decode_avif(data: bytes, settings: Settings) -> Decoded:
    from PIL import AvifImagePlugin

    if not AvifImagePlugin.SUPPORTED:
        raise PhotoError("missing_extra", "this build of Pillow cannot read AVIF")
    properties = _properties(data, "AVIF", settings)
    image = AvifImagePlugin.AvifImageFile(io.BytesIO(data))
    check_size(image.size, settings)
    if image.is_animated:
        raise several_frames("animated AVIF")
    left, top, width, height = _aperture(properties, image.size)
    whole, metadata = rows_of_image(image), metadata_in(image.info)
    return Decoded(
        size=(width, height),
        rows=lambda span: whole(slice(top + span.start, top + span.stop))[:, left : left + width],
        # Pillow restates the container's rotation as EXIF, and leaves it to be applied.
        orientation=exif.orientation_of(metadata.exif),
        colour=_colour(properties, image.info),
        metadata=metadata,
    )


def decode_heic(data: bytes, settings: Settings) -> Decoded:
    try:
        import pillow_heif
    except ImportError as error:
        raise PhotoError("missing_extra", "HEIC needs the package pillow-heif") from error

    properties = _properties(data, "HEIC", settings)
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
    metadata = metadata_in(image.info)
    return Decoded(
        size=image.size,
        rows=lambda span: straight(samples[span]) if blended else samples[span],
        # libheif has applied the container's rotation, which EXIF only repeats.
        applied=metadata.orientation,
        colour=_colour(properties, image.info),
        metadata=metadata,
    )


def boxes(data: memoryview, name: str = "HEIF") -> Iterator[_Box]:
    """The kind and content of each box in an ISO base media file, or in one of its boxes."""
    at = 0
    while at + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        start = at + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        end = at + size if size else len(data)
        if end > len(data) and kind in (b"ftyp", b"meta", b"mdat"):
            raise truncated(name)
        if end < start:
            return
        yield kind, data[start:end]
        at = end


def _inside(data: bytes, name: str = "HEIF") -> dict[bytes, memoryview]:
    """The boxes that describe a file's images."""
    meta = dict(boxes(memoryview(data), name)).get(b"meta")
    return dict(boxes(meta[4:])) if meta else {}


def _is_stereo(data: bytes) -> bool:
    """A spatial photo holds a view for each eye beside its main picture."""
    return b"ster" in dict(boxes(_inside(data).get(b"grpl", memoryview(b""))))


def _properties(data: bytes, name: str, settings: Settings) -> list[_Box]:
    """The main image's properties. Its declared size is checked before any codec sees it."""
    meta = _inside(data, name)
    if b"pitm" not in meta:
        return []
    primary = int.from_bytes(meta[b"pitm"][4:])
    lists = dict(boxes(meta[b"iprp"]))
    every, links = list(boxes(lists[b"ipco"])), lists[b"ipma"]
    item_bytes, index_bytes = 4 if links[0] else 2, 2 if links[3] & 1 else 1
    own: list[_Box] = []
    at = 8
    while at + item_bytes < len(links):
        start = at + item_bytes + 1
        end = start + links[start - 1] * index_bytes
        if int.from_bytes(links[at : start - 1]) == primary:
            indices = np.frombuffer(links[start:end], f">u{index_bytes}")
            indices = indices % 2 ** (8 * index_bytes - 1)  # The top bit means "essential".
            own += [every[index - 1] for index in indices.tolist() if index]
        at = end
    if size := dict(own).get(b"ispe"):
        check_size((int.from_bytes(size[4:8]), int.from_bytes(size[8:12])), settings)
    if b"colr" not in dict(own):  # A grid may leave its colour to its tiles.
        own += [box for box in every if box[0] == b"colr"][:1]
    return own


def _colour(properties: list[_Box], info: Mapping[Any, Any]) -> ColourTags:
    profile, codes = info.get("icc_profile", b""), None
    if stated := info.get("nclx_profile"):
        codes = stated["color_primaries"], stated["transfer_characteristics"]
    for kind, content in properties:
        if kind == b"colr" and content[:4] == b"nclx":
            codes = struct.unpack_from(">HH", content, 4)
        elif kind == b"colr" and content[:4] in (b"prof", b"rICC"):
            profile = bytes(content[4:])
    return ColourTags(profile=profile, codes=codes)


def _aperture(properties: list[_Box], size: tuple[int, int]) -> tuple[int, int, int, int]:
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
