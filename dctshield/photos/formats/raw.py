"""Develops camera RAW files with LibRaw."""

from __future__ import annotations

import contextlib
import io
from typing import Any

from PIL.ExifTags import Base

from dctshield.errors import PhotoError
from dctshield.photos.formats import jpeg
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.limits import check_size, missing_extra, truncated
from dctshield.photos.metadata import Metadata, directories
from dctshield.settings import Settings

#: The EXIF orientation for each of LibRaw's flips.
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
_JPEG_XL = 52546


def decode(data: bytes, settings: Settings) -> Decoded:
    try:
        import rawpy
    except ImportError as error:
        raise missing_extra("camera RAW", "raw") from error

    library: Any = rawpy
    try:
        with library.RawPy() as file:
            file.open_buffer(io.BytesIO(data))
            sizes = file.sizes
            check_size((sizes.width, sizes.height), settings)
            metadata = Metadata.of_tiff(data)
            # CR3 and RAF are not TIFFs; their previews have EXIF.
            if not directories.Reader(data).first:
                with contextlib.suppress(library.LibRawError, PhotoError):
                    metadata = _preview_metadata(file.extract_thumb().data)
            # The white balance of the shot, and sRGB's curve.
            samples = file.postprocess(use_camera_wb=True, gamma=(2.4, 12.92), user_flip=0)
    except library.LibRawIOError as error:
        raise truncated("RAW") from error
    except library.LibRawFileUnsupportedError as error:
        message = "LibRaw does not know this RAW format"
        if _JPEG_XL in directories.stated(data, Base.Compression):
            message = "LibRaw cannot develop a DNG compressed with JPEG XL; export it as TIFF"
        raise PhotoError("unsupported", message) from error
    except library.LibRawError as error:
        raise PhotoError("corrupt", f"the RAW file is damaged: {error}") from error
    return Decoded(
        size=(samples.shape[1], samples.shape[0]),
        rows=lambda span: samples[span],
        orientation=_ORIENTATIONS[sizes.flip & 7],
        metadata=metadata,
    )


def _preview_metadata(preview: object) -> Metadata:
    return jpeg.split(preview).metadata if isinstance(preview, bytes) else Metadata()
