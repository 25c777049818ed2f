"""Finds pictures and file paths inside metadata values, whatever the field is called."""

from __future__ import annotations

import re

# JPEG (some cameras overwrite its first byte), PNG, GIF, WebP, TIFF, HEIF and video, JPEG XL.
_PICTURE = re.compile(
    rb"\xd8\xff[\xc4\xdb\xe0-\xef\xfe]|\x89PNG|GIF8[79]a|WEBPVP8|II\*\0\x08\0\0\0.\0[\0\xfe]"
    rb"|\0.ftyp|\x0cJXL ",
    re.S,
)
_ENCODED_PICTURE = re.compile(rb"/9j/[24]|iVBORw0KGgo|R0lGOD[dl]|data:image/")
_ENCODED_LINE = re.compile(rb"[A-Za-z0-9+/]{60}")
_PATH = re.compile(
    rb"""(?:^|[\s"'=(>])(?:[a-z]:[\\/]|\\\\\w|~?/[^\s/]{1,99}/(?!\s)"""
    rb"""|(?:file|gs|s3|smb|afp):/|dcim[\\/])"""
    rb"(?:(?!://).){0,260}?"
    rb"\.(?:jpe?g|png|tiff?|hei[cf]|avif|webp|gif|bmp|ps[db]|xcf|dng|cr[23w]|nef|arw"
    rb"|raf|orf|rw2|pef|xmp)\b",
    re.I,
)


def holds_picture(value: bytes) -> bool:
    """Whether there is an image file in `value`, or enough base64 or hex to be one."""
    return bool(
        _PICTURE.search(value)
        or _ENCODED_PICTURE.search(value)
        or len(_ENCODED_LINE.findall(value)) >= 4
    )


def leaks(value: bytes) -> bool:
    """Whether `value` holds a picture, or the path of an image file."""
    text = value.replace(b"\0", b"")  # UTF-16 too
    return holds_picture(value) or holds_picture(text) or bool(_PATH.search(text))
