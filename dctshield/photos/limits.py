"""Refusals that need no more of a file than its header."""

from __future__ import annotations

from dctshield.errors import PhotoError
from dctshield.pixels import fitted
from dctshield.settings import Settings

#: libjpeg's longest side.
MAX_SIDE = 65_500


def check_bytes(data: bytes, settings: Settings) -> None:
    if len(data) > settings.max_bytes:
        raise PhotoError(
            "too_large", f"the file has {len(data):,} bytes; max_bytes is {settings.max_bytes:,}"
        )


def check_size(size: tuple[int, int], settings: Settings) -> None:
    width, height = size
    if min(size) < 1:
        raise PhotoError("corrupt", f"the header declares {width} × {height} pixels")
    if width * height > settings.max_pixels:
        raise PhotoError(
            "too_large",
            f"the image has {width:,} × {height:,} pixels; max_pixels is {settings.max_pixels:,}",
        )
    if max(fitted(size, settings.max_side)) > MAX_SIDE:
        raise PhotoError(
            "too_large",
            f"the image has a side of {max(size):,} pixels and JPEG holds {MAX_SIDE:,}; "
            "set max_side to shrink it",
        )


def truncated(name: str) -> PhotoError:
    return PhotoError("truncated", f"the {name} file is truncated: it ends before its image does")


def missing_extra(what: str, extra: str) -> PhotoError:
    return PhotoError(
        "missing_extra", f"{what} needs the extra {extra}: install dctshield[{extra}]"
    )


def several_frames(name: str) -> PhotoError:
    return PhotoError(
        "multiple_frames",
        f"the {name} file holds several frames or pages, and an output holds one; "
        "save each as a file of its own",
    )
