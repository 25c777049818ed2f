"""The metadata policy for EXIF. The block is rebuilt, so nothing unlisted rides along."""

from __future__ import annotations

import re

from PIL.ExifTags import IFD, Base

from dctshield.photos.metadata import directories
from dctshield.photos.metadata.leaks import holds_picture, leaks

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
    Artist Copyright ImageDescription XPTitle XPAuthor XPKeywords XPSubject Rating
    OffsetTime OffsetTimeOriginal OffsetTimeDigitized SubsecTime SubsecTimeOriginal
    SubsecTimeDigitized ExifVersion XResolution YResolution ResolutionUnit
"""
_SAFE = {Base[name].value for name in (CAMERA_FIELDS + _OTHER_SAFE_FIELDS).split()}
_SAFE |= {0xA436, 0xA437, 0xA438}  # EXIF 3's title, photographer and editor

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


def filtered(block: bytes, everything: bool) -> bytes:
    """The block to publish, from an EXIF block or a whole TIFF file; empty if nothing is kept."""
    reader = directories.Reader(block)
    details = reader.child(reader.first, IFD.Exif)
    first = _kept(reader.first, _ALL_FIRST if everything else _SAFE)
    children: dict[int, directories.Directory] = {IFD.Exif: _kept(details, _SAFE)}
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
    while any(kept):
        written = directories.write(reader.order, first, children)
        if len(written) <= _MOST_BYTES:
            return written
        entries = ((directory, tag) for directory in kept for tag in directory)
        directory, tag = max(entries, key=lambda at: len(at[0][at[1]].value))
        del directory[tag]
    return b""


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
