"""Decodes TIFF files with tifffile and libtiff."""

from __future__ import annotations

import io
import itertools
import math
from typing import Any

import imagecodecs
import numpy as np
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ColourTags
from dctshield.photos.colour.rendering import Samples, to_8_bits
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.formats.samples import (
    CHANNELS,
    Rows,
    full_scale,
    in_rgb,
    no_agreed_white,
    straight,
)
from dctshield.photos.limits import check_size, several_frames, truncated
from dctshield.photos.metadata import Metadata, directories
from dctshield.settings import Settings

_MOST_PAGES = 32
_MODELS = {
    **dict.fromkeys((PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE), "L"),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR), "RGB"),
    **dict.fromkeys((PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB), "LAB"),
    PHOTOMETRIC.SEPARATED: "CMYK",
}


def decode(data: bytes, settings: Settings) -> Decoded:
    if not {Base.StripOffsets, Base.TileOffsets} & directories.Reader(data).first.keys():
        raise truncated("TIFF")  # Most writers put the directory last.
    page = _only_page(TiffFile(io.BytesIO(data)))
    check_size((page.imagewidth, page.imagelength), settings)
    _check_readable(page, len(data))
    metadata, profile = Metadata.of_tiff(data), page.iccprofile or b""
    return Decoded(
        size=(page.imagewidth, page.imagelength),
        rows=in_rgb(_rows(page, _samples(page, data)), _MODELS[page.photometric], profile),
        orientation=metadata.orientation,
        colour=ColourTags(profile=profile),
        metadata=metadata,
    )


def _only_page(file: TiffFile) -> Any:
    """The one full-size page. Previews, the levels of a pyramid and masks are not pages."""
    pages: list[Any] = list(itertools.islice(file.pages, _MOST_PAGES))
    full = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if len(full) > 1 or len(pages) == _MOST_PAGES or pages[0].imagedepth > 1:
        raise several_frames("TIFF")
    if not full and pages[0].subifds:
        raise PhotoError("unsupported", "only a preview of this TIFF or RAW file can be read")
    return (full or pages)[0]


def _check_readable(page: Any, file_bytes: int) -> None:
    if page.sampleformat not in (1, 4) or page.bitspersample not in range(1, 17):
        raise no_agreed_white()
    model = _MODELS.get(page.photometric)
    if not model or _colours(page) < CHANNELS[model] or page.tags.valueof("InkSet", 1) != 1:
        name = getattr(page.photometric, "name", page.photometric)
        raise PhotoError("unsupported", f"this TIFF's colour model ({name}) is not read")
    if page.compression not in TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise PhotoError("unsupported", f"this TIFF's compression ({name}) is not read")
    # tifffile would paint a missing strip black.
    pieces = zip(page.dataoffsets, page.databytecounts, strict=False)
    present = sum(0 < start < start + size <= file_bytes for start, size in pieces)
    if present < math.prod(page.chunked):
        raise truncated("TIFF")


def _colours(page: Any) -> int:
    return page.samplesperpixel - len(page.extrasamples)


def _samples(page: Any, data: bytes) -> Samples:
    """(height, width, channels) as stored, but RGB for YCbCr."""
    jpeg = page.compression == COMPRESSION.JPEG
    if page.shaped[0] == 3 if jpeg else page.photometric == PHOTOMETRIC.YCBCR:
        # Only libtiff makes RGB of these. It also flips the picture as its orientation says.
        flips = {2: (1,), 3: (0, 1), 0: (0,)}.get(page.tags.valueof(274, 1) % 4, ())
        return np.flip(imagecodecs.tiff_decode(data, page.index, asrgb=True), flips)[..., :3]
    if page.compression == COMPRESSION.LZW:  # Damage can crash tifffile's LZW, but not libtiff's.
        if page.photometric == PHOTOMETRIC.SEPARATED:  # Called grey, inks are not converted.
            copy = io.BytesIO(data)
            TiffFile(copy).pages[page.index].aspage().tags[262].overwrite(PHOTOMETRIC.MINISBLACK)
            data = copy.getvalue()
        planes = imagecodecs.tiff_decode(data, page.index).reshape(page.shaped)[:, 0]
    else:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)


def _rows(page: Any, stored: Samples) -> Rows:
    """The colour channels and the first alpha. Saved selections and spot inks are left behind."""
    kept = list(range(CHANNELS[_MODELS[page.photometric]]))
    # A further channel that the file does not describe is alpha to every viewer.
    extras = page.extrasamples or [EXTRASAMPLE.UNASSALPHA] * (stored.shape[2] == len(kept) + 1)
    alphas = [(at, kind) for at, kind in enumerate(extras, stored.shape[2] - len(extras)) if kind]
    kept += [at for at, _ in alphas[:1]]
    lab = _MODELS[page.photometric] == "LAB"
    palette = None
    if page.photometric == PHOTOMETRIC.PALETTE:  # Some writers fill only a map's low bytes.
        palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)

    def rows(span: slice) -> Samples:
        raw = stored[span][..., kept]
        samples = full_scale(raw, page.bitspersample)
        if palette is not None:
            return np.dstack([palette.take(raw[..., 0], axis=0), to_8_bits(samples[..., 1:])])
        if page.photometric == PHOTOMETRIC.CIELAB:  # Its a and b are signed.
            samples[..., 1:3] ^= 1 << page.bitspersample - 1
        if alphas and alphas[0][1] == EXTRASAMPLE.ASSOCALPHA:
            samples = straight(samples, (0, 0.5, 0.5) if lab else (0,))
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            samples[..., 0] = ~samples[..., 0]
        return samples

    return rows
