"""Tells a file's format from its first bytes."""

from __future__ import annotations

import re

from dctshield.errors import PhotoError
from dctshield.photos.metadata import directories

READABLE = "JPEG, PNG, TIFF, WebP, AVIF, HEIC, JPEG XL, PSD, GIF, BMP and camera RAW"

#: The start of a zip, gzip, bzip2, xz, 7z, RAR, Zstandard or tar file.
ARCHIVE = rb"PK[\x03\x05]|\x1f\x8b|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|\(\xb5/\xfd|.{257}ustar"

_PHOTOS = {
    "JPEG": rb"\xff\xd8",
    "PNG": rb"\x89PNG",
    # CR2, IIQ, CRW, ORF, RW2, RAF, X3F, MRW and CR3. The others look like any TIFF.
    "RAW": rb"II\*\0....(CR\x02|IIII)|II....HEAPCCDR|IIR[OS]\x08|MMOR\0|IIU\0|FUJIFILMCCD|FOVb"
    rb"|\0MRM|....ftypcrx ",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "AVIF": rb"....ftyp(avi[fs]|(mif1|msf1)(....){1,8}avi[fs])",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cxms]|mif[12]|msf1)",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "PSD": rb"8BPS",
}
_OTHER_IMAGES = {
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XR": rb"II\xbc",
    "GIMP": rb"gimp xcf",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "Netpbm": rb"P[1-7Ff]\s+(#|\d|WIDTH)",
    "FITS": rb"SIMPLE  =",
    "DICOM": rb".{128}DICM",
}
_NOT_IMAGES = {
    "video or sound": rb"....(ftyp|moov|mdat|wide|free)|RIFF....(AVI |WAVE)|\x1aE\xdf\xa3|OggS|ID3"
    rb"|fLaC|FLV\x01|0&\xb2u|\0\0\x01[\xb3\xba]|(....)?G.{187}(....)?G.{187}(....)?G",
    "a PDF": rb"%PDF-",
    "an archive": ARCHIVE,
    "a document, database or system file": rb"\xd0\xcf\x11\xe0|SQLite format|PAR1|bplist|\x7fELF"
    rb"|\0\0\0\x01Bud1|\0\x05\x16\x07",
    "text": rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x1a]+\Z",
}


def identify(data: bytes) -> str:
    """The name of a readable format. Anything else is a `PhotoError` that says what it is."""
    if not data:
        raise PhotoError("empty", "the file is empty")
    if name := _match(_PHOTOS, data):
        return "RAW" if name == "TIFF" and directories.is_camera_raw(data) else name
    if name := _match(_OTHER_IMAGES, data):
        raise PhotoError("unsupported", f"{name} files are not read, only {READABLE}")
    if name := _match(_NOT_IMAGES, data):
        raise PhotoError("not_an_image", f"the file is {name}, not an image")
    # This may be a photo with a damaged start, so it must not be skipped as a video would be.
    raise PhotoError(
        "unsupported", f"the file starts with {data[:8].hex(' ')}, unlike any of {READABLE}"
    )


def _match(signatures: dict[str, bytes], data: bytes) -> str | None:
    head = data[:1024]
    return next((n for n, pattern in signatures.items() if re.match(pattern, head, re.S)), None)
