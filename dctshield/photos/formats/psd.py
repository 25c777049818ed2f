"""Decodes the flattened picture of a Photoshop file with psd-tools."""

from __future__ import annotations

import io
import struct
from typing import Any

import numpy as np

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ColourTags
from dctshield.photos.colour.rendering import Samples
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.formats.samples import CHANNELS, in_rgb, no_agreed_white, straight
from dctshield.photos.limits import check_size, missing_extra, truncated
from dctshield.photos.metadata import Metadata
from dctshield.settings import Settings

_MODELS = {1: "L", 3: "RGB", 4: "CMYK", 9: "LAB"}
_RESOLUTION, _IPTC, _PROFILE, _VERSION, _EXIF, _XMP = 1005, 1028, 1039, 1057, 1058, 1060


def decode(data: bytes, settings: Settings) -> Decoded:
    try:
        from psd_tools.psd import PSD
    except ImportError as error:
        raise missing_extra("a Photoshop file", "psd") from error

    count, height, width, bits, mode = struct.unpack_from(">HIIHH", data, 12)
    check_size((width, height), settings)
    if bits == 32:
        raise no_agreed_white()
    if not (model := _MODELS.get(mode)):
        raise PhotoError("unsupported", "a Photoshop file is read in grey, RGB, CMYK or Lab mode")
    if len(data) < _end(data, count * height, width * bits // 8):
        raise truncated("PSD")  # psd-tools would paint the missing rows black.
    file: Any = PSD.read(io.BytesIO(data))
    resource = file.image_resources.get_data
    if (version := resource(_VERSION)) and not version.has_composite:
        raise PhotoError(
            "unsupported", "the file holds only layers; save it with Maximize Compatibility on"
        )
    planes = np.frombuffer(file.image_data.get_data(file.header, split=False), f">u{bits // 8}")
    colours, profile = CHANNELS[model], resource(_PROFILE, b"")
    # Any other further channel is a saved selection or a spot ink.
    layers, blocks = file._get_layer_info(), file.layer_and_mask_information.tagged_blocks or ()
    clear = (layers and layers.layer_count < 0) or any(k in blocks for k in (b"Mtrn", b"Mt16"))
    stored = np.moveaxis(planes.reshape(count, height, width)[: colours + bool(clear)], 0, -1)

    def rows(span: slice) -> Samples:
        samples = stored[span].astype(f"u{bits // 8}")
        if samples.shape[2] > colours:  # Photoshop has blended the picture with white.
            samples = straight(samples, (1, 0.5, 0.5) if model == "LAB" else (1,))
        if model == "CMYK":  # It stores the absence of ink.
            samples[..., :4] = ~samples[..., :4]
        return samples

    stated = resource(_RESOLUTION)  # in 65,536ths of a pixel to the inch, whichever unit is shown
    dpi = (stated.horizontal / 2**16, stated.vertical / 2**16) if stated else None
    return Decoded(
        size=(width, height),
        rows=in_rgb(rows, model, profile),
        colour=ColourTags(profile=profile),
        metadata=Metadata(
            resource(_EXIF, b""), (resource(_XMP, b""),), resource(_IPTC, b""), dpi=dpi
        ),
    )


def _end(data: bytes, rows: int, row_bytes: int) -> int:
    """Where the picture ends. It follows three sections, and may start with its rows' sizes."""
    at, version = 26, data[5]
    for width in (4, 4, 4 * version):
        at += width + int.from_bytes(data[at : at + width])
    packing, table = int.from_bytes(data[at : at + 2]), 2 * version * rows
    if packing == 1 and at + 2 + table <= len(data):
        return at + 2 + table + int(np.frombuffer(data, f">u{2 * version}", rows, at + 2).sum())
    return at + 2 + {0: rows * row_bytes, 1: table}.get(packing, 0)
