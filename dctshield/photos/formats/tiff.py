"""Decodes TIFF files."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ColourTags
from dctshield.photos.colour.rendering import Samples
from dctshield.photos.formats.pillow_rows import rows_of, with_low_bytes
from dctshield.photos.formats.source import Source
from dctshield.photos.limits import check_size, several_frames, truncated
from dctshield.photos.metadata import Metadata, directories, iptc
from dctshield.settings import Settings

_MOST_PREVIEWS = 32


class _Page(TiffImagePlugin.TiffImageFile):
    def load_prepare(self) -> None:
        # Allocated here, the image is not held to Pillow's process-wide pixel limit.
        stored = self.tag_v2[Base.ImageWidth], self.tag_v2[Base.ImageLength]
        self.im = Image.new(self.mode, stored, None).im
        super().load_prepare()


def metadata_in(data: bytes) -> Metadata:
    """Of a TIFF file, or a RAW file built like one. The file is its own EXIF block."""
    first = directories.Reader(data).first
    return Metadata(
        exif=data,
        xmp=(directories.value_of(first, Base.XMLPacket),),
        iptc=directories.value_of(first, Base.IPTCNAA)
        or iptc.from_resources(directories.value_of(first, Base.ImageResources)),
    )


def decode(data: bytes, settings: Settings) -> Source:
    image = _only_page(data)
    check_size(image.size, settings)
    tags = dict(image.tag_v2)
    starts = tags.get(Base.StripOffsets) or tags.get(Base.TileOffsets, ())
    sizes = tags.get(Base.StripByteCounts) or tags.get(Base.TileByteCounts, ())
    if any(start + size > len(data) for start, size in zip(starts, sizes, strict=False)):
        raise truncated("TIFF")
    bits = tags.get(Base.BitsPerSample, (1,))[0]
    planar = tags.get(Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    if planar and bits > 8 and not image.use_load_libtiff:  # Pillow would read them as 8-bit.
        raise PhotoError(
            "unsupported", "16-bit TIFF with separate planes is read only when it is compressed"
        )
    profile = directories.value_of(directories.Reader(data).first, Base.InterColorProfile)
    stored = rows_of(image, profile)

    def rows(span: slice) -> Samples:
        samples = stored(span)
        if samples.dtype == np.uint8:
            return samples
        if bits == 12:
            samples = samples << 4 | samples >> 8
        return ~samples if tags.get(Base.PhotometricInterpretation) == 0 else samples

    halved = bits == 16 and image.mode in ("RGB", "RGBA") and tags.get(Base.ExtraSamples) != (1,)
    metadata = metadata_in(data)
    return Source(
        size=image.size,
        rows=rows,
        applied=metadata.orientation,
        deep=bits > 8,
        exact_rows=(lambda: with_low_bytes(rows, _only_page(data))) if halved else None,
        colour=ColourTags(profile=profile),
        metadata=metadata,
    )


def _only_page(data: bytes) -> _Page:
    """The one full-size page. Thumbnails and the levels of a pyramid are not pages."""
    if (
        Base.StripOffsets not in (first := directories.Reader(data).first)
        and Base.TileOffsets not in first
    ):
        raise truncated("TIFF")  # Most writers put the directory last.
    try:
        image = _Page(io.BytesIO(data))
    except SyntaxError as error:
        raise PhotoError(
            "unsupported",
            f"this kind of TIFF is not read ({error}); export it with 8 or 16 bits a sample",
        ) from error
    full = []
    for index in range(_MOST_PREVIEWS):
        try:
            image.seek(index)
        except EOFError:
            break
        if not image.tag_v2.get(Base.NewSubfileType, 0) & 1:
            full.append(index)
        if len(full) > 1:
            raise several_frames("TIFF")
    else:
        raise several_frames("TIFF")
    if not full and Base.SubIFDs in first:
        raise PhotoError("unsupported", "only a preview of this TIFF or RAW file can be read")
    image = _Page(io.BytesIO(data))
    image.seek(full[0] if full else 0)
    return image
