"""Decodes JPEG XL with libjxl."""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

import imagecodecs
import numpy as np

from dctshield.errors import PhotoError
from dctshield.photos.colour.profiles import ColourTags
from dctshield.photos.formats.boxes import boxes
from dctshield.photos.formats.decoded import Decoded
from dctshield.photos.formats.samples import straight
from dctshield.photos.limits import check_size, several_frames, truncated
from dctshield.photos.metadata import Metadata
from dctshield.settings import Settings

# From libjxl's decode.h: a status, two events, and the profiles of the original and the samples.
_NEEDS_MORE, _COLOUR, _IMAGE, _ORIGINAL, _DECODED = 2, 0x100, 0x1000, 0, 1
_MOST_BOX_BYTES = 2**24


def decode(data: bytes, settings: Settings) -> Decoded:
    # The library comes with imagecodecs, whose own decoder tells neither size nor colour space.
    jxl = ctypes.CDLL(importlib.import_module("imagecodecs._jpegxl").__file__)
    jxl.JxlDecoderCreate.restype = ctypes.c_void_p
    decoder = ctypes.c_void_p(jxl.JxlDecoderCreate(None))

    def call(name: str, *arguments: Any, expected: int = 0) -> None:
        if (status := jxl[f"JxlDecoder{name}"](decoder, *arguments)) != expected:
            raise truncated("JPEG XL") if status == _NEEDS_MORE else ValueError(f"{name} failed")

    def profile(which: int) -> bytes:
        call("GetICCProfileSize", which, ctypes.byref(size := ctypes.c_size_t()))
        call("GetColorAsICCProfile", which, found := ctypes.create_string_buffer(size.value), size)
        return found.raw

    try:
        call("SubscribeEvents", _COLOUR | _IMAGE)
        call("SetInput", data, ctypes.c_size_t(len(data)))
        call("ProcessInput", expected=_COLOUR)
        call("GetBasicInfo", info := (ctypes.c_uint32 * 128)())  # JxlBasicInfo, as words
        width, height, animated, orientation, colours = *info[1:3], *info[11:14]
        check_size((width, height), settings)
        if animated:
            raise several_frames("animated JPEG XL")
        if profile(_ORIGINAL)[16:20] == b"CMYK":
            raise PhotoError("unsupported", "JPEG XL in CMYK is not read")
        # Always 16 bits, since a lossy file with a profile comes out as linear light.
        samples = np.empty((height, width, colours + bool(info[15])), np.uint16)
        layout = (ctypes.c_uint32 * 6)(samples.shape[2], 3)  # JxlPixelFormat; 3 is uint16
        call("SetImageOutBuffer", layout, samples.ctypes, ctypes.c_size_t(samples.nbytes))
        colour = ColourTags(profile=profile(_DECODED))
        call("ProcessInput", expected=_IMAGE)
    finally:
        jxl.JxlDecoderDestroy(decoder)
    return Decoded(
        size=(width, height),
        rows=lambda span: straight(samples[span]) if info[17] else samples[span],
        applied=orientation,
        colour=colour,
        metadata=Metadata() if data.startswith(b"\xff") else _metadata(data),
    )


def _metadata(data: bytes) -> Metadata:
    found = {b"Exif": b"", b"xml ": b""}
    for kind, content in boxes(memoryview(data)):
        if kind in found:
            found[kind] = bytes(content)
        elif kind == b"brob" and (inner := bytes(content[:4])) in found:
            found[inner] = bytes(imagecodecs.brotli_decode(bytes(content[4:]), out=_MOST_BOX_BYTES))
    start = 4 + int.from_bytes(found[b"Exif"][:4])
    return Metadata(exif=found[b"Exif"][start:], xmp=(found[b"xml "],))
