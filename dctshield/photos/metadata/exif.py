"""The metadata policy for EXIF. The block is rebuilt, so nothing unlisted rides along."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Literal

from PIL.ExifTags import IFD, Base

from dctshield.photos.metadata import directories
from dctshield.photos.metadata.directories import Field
from dctshield.photos.metadata.leaks import holds_picture, leaks
from dctshield.photos.metadata.twins import TWINS, Keeps, decoded

#: Pixels to the inch, across and down.
Dpi = tuple[float, float]

#: What one JPEG segment holds.
_MOST_BYTES = 65_527
#: A longer value that is not text could be a picture's bare samples.
_MOST_BINARY_BYTES = 256

#: How the picture was taken. XMP uses the same names.
CAMERA_FIELDS = """
    Make Model LensMake LensModel LensSpecification DateTime DateTimeOriginal DateTimeDigitized
    ExposureTime FNumber ExposureProgram ISOSpeedRatings SensitivityType RecommendedExposureIndex
    ShutterSpeedValue ApertureValue ExposureBiasValue MaxApertureValue MeteringMode LightSource
    Flash FocalLength FocalLengthIn35mmFilm ExposureMode WhiteBalance SceneCaptureType
"""
_OTHER_SAFE_FIELDS = """
    ImageDescription XPTitle XPKeywords XPSubject Rating
    OffsetTime OffsetTimeOriginal OffsetTimeDigitized SubsecTime SubsecTimeOriginal
    SubsecTimeDigitized ExifVersion
"""
# The numbers are EXIF 3's photographer, editor and title.
_CREDIT = {Base.Artist, Base.Copyright, Base.XPAuthor, 0xA437, 0xA438}
_SAFE = _CREDIT | {Base[name].value for name in (CAMERA_FIELDS + _OTHER_SAFE_FIELDS).split()}
_SAFE |= {0xA436}
_TWINS = {tag: twin for twin in TWINS for tag in twin.exif}
#: How many of each `ResolutionUnit` make an inch. Unit 1 gives only the shape of a pixel.
_UNITS_AN_INCH = {2: 1.0, 3: 2.54}

# Beyond the safe fields, the first directory mostly describes the source's pixels or holds more.
_ALL_FIRST = _SAFE | {Base.Software, Base.ProcessingSoftware, Base.HostComputer, Base.RatingPercent}
_ALL_FIRST |= {Base.UniqueCameraModel, Base.CameraSerialNumber, Base.PageName, Base.XPComment}
# In the EXIF directory, these describe the source's size, colour and coding, or point elsewhere.
_STALE = {
    Base.ExifImageWidth,
    Base.ExifImageHeight,
    Base.ColorSpace,
    Base.Gamma,
    Base.ComponentsConfiguration,
    Base.CompressedBitsPerPixel,
    Base.SubjectLocation,
    Base.ExifInteroperabilityOffset,
    Base.RelatedSoundFile,
    Base.MakerNote,
}
_EXIF_TAGS = range(Base.ExposureTime, 0xA501)
# Makers whose previews are JPEGs, which can be found. Others have stored bare samples.
_KNOWN_MAKERS = re.compile(rb"apple|canon|fujifilm|nikon|olympus|om d|panasonic|pentax|sony", re.I)


def orientation_of(block: bytes) -> int | None:
    reader = directories.Reader(block)
    return next((n for n in reader.numbers(reader.first, Base.Orientation) if 1 <= n <= 8), None)


def says_adobe_rgb(block: bytes) -> bool:
    """Cameras set to Adobe RGB embed no profile, and say so here instead."""
    reader = directories.Reader(block)
    details = reader.child(reader.first, IFD.Exif)
    return directories.value_of(reader.child(details, IFD.Interop), 1).startswith(b"R03")


def dpi_of(block: bytes) -> Dpi | None:
    reader = directories.Reader(block)
    unit = next(iter(reader.numbers(reader.first, Base.ResolutionUnit)), 2)
    across, down = (reader.fraction(reader.first, t) for t in (Base.XResolution, Base.YResolution))
    scale = _UNITS_AN_INCH.get(unit, 0)
    return storable_dpi(across * scale, down * scale)


def storable_dpi(across: float, down: float) -> Dpi | None:
    """The resolution to a hundredth, or None if no JPEG file could state it."""
    fits = all(0.01 <= value <= 65_535 for value in (across, down))
    return (round(across, 2), round(down, 2)) if fits else None


def filtered(block: bytes, policy: str, dpi: Dpi | None, keeps: Keeps = lambda *_: True) -> bytes:
    """The block to publish, from an EXIF block or a whole TIFF file; empty if nothing is kept."""
    reader, everything = directories.Reader(block), policy == "all"
    details = reader.child(reader.first, IFD.Exif)
    listed = _CREDIT if policy == "credit" else _SAFE
    first = _kept(reader.first, _ALL_FIRST if everything else listed)
    children: dict[int, directories.Directory] = {IFD.Exif: _kept(details, listed)}
    if dpi:
        first |= _resolution(dpi, reader.order)
    if everything:
        children[IFD.Exif] |= _kept(details, {t for t in details if t in _EXIF_TAGS} - _STALE)
        children[IFD.GPSInfo] = _kept(reader.child(reader.first, IFD.GPSInfo), set(range(32)))
        note = details.get(Base.MakerNote)
        if (
            note
            and 8 <= note.offset <= _MOST_BYTES - len(note.value)
            and _KNOWN_MAKERS.match(directories.value_of(first, Base.Make))
            and not holds_picture(bytes(note.value))
        ):
            children[IFD.Exif][Base.MakerNote] = note
    kept = [first, *children.values()]
    for directory in kept:
        _drop_texts(directory, keeps)
    while any(kept):
        written = directories.write(reader.order, first, children)
        if len(written) <= _MOST_BYTES:
            return written
        entries = ((directory, tag) for directory in kept for tag in directory)
        directory, tag = max(entries, key=lambda at: len(at[0][at[1]].value))
        del directory[tag]
    return b""


def _resolution(dpi: Dpi, order: Literal["little", "big"]) -> directories.Directory:
    inches = memoryview((2).to_bytes(2, order))
    fields = {Base.ResolutionUnit.value: Field(directories.SHORT, inches)}
    for tag, value in zip((Base.XResolution, Base.YResolution), dpi, strict=True):
        terms = Fraction(round(value * 100), 100).as_integer_ratio()
        packed = b"".join(term.to_bytes(4, order) for term in terms)
        fields[tag] = Field(directories.FRACTION, memoryview(packed))
    return fields


def _drop_texts(directory: directories.Directory, keeps: Keeps) -> None:
    """Takes out the captions, names and keywords that `keeps` refuses."""
    for tag in directory.keys() & _TWINS.keys():
        twin, value = _TWINS[tag], bytes(directory[tag].value)
        wide = Base.XPTitle <= tag <= Base.XPSubject  # Windows' fields are in UTF-16.
        text = (value.decode("utf-16-le", "replace") if wide else decoded(value)).rstrip("\0")
        items = [text] if twin.container == "Alt" else text.split(";")
        kept = [item for item in items if keeps(twin, item)]
        if not kept:
            del directory[tag]
        elif kept != items:
            value = (";".join(kept).strip() + "\0").encode("utf-16-le" if wide else "utf-8")
            kind = directories.BYTE if wide else directories.TEXT
            directory[tag] = Field(kind, memoryview(value))


def _kept(directory: directories.Directory, tags: set[int]) -> directories.Directory:
    kept = {}
    for tag in tags & directory.keys():
        entry = directory[tag]
        is_text = entry.type in (directories.TEXT, 129) or tag == Base.UserComment
        is_text |= Base.XPTitle <= tag <= Base.XPSubject
        longest = _MOST_BYTES if is_text else _MOST_BINARY_BYTES
        if len(entry.value) <= longest and not leaks(bytes(entry.value)):
            kept[tag] = entry
    return kept
