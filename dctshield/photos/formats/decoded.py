"""A decoded file, whatever its format, read in strips so that no large copy is made."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dctshield.photos.colour.profiles import ColourTags
from dctshield.photos.colour.rendering import Samples, to_8_bits
from dctshield.photos.formats.parts import Parts
from dctshield.photos.formats.samples import Rows
from dctshield.photos.metadata import Metadata

_STRIP_PIXELS = 2**19


@dataclass(frozen=True, kw_only=True)
class Decoded:
    #: Width and height of the samples.
    size: tuple[int, int]
    #: Some rows, as (rows, width, channels): grey or RGB, then straight alpha if there is any.
    rows: Rows
    #: The EXIF orientation that is still to be applied; None if the file states none.
    orientation: int | None = None
    #: The one that the decoder has applied already.
    applied: int | None = None
    colour: ColourTags = field(default_factory=ColourTags)
    metadata: Metadata = field(default_factory=Metadata)
    parts: Parts | None = None
    #: The format's name, as `signatures.identify` gives it.
    format: str = ""
    #: The samples from which the fingerprint is taken, where those are not `rows`.
    fingerprint_rows: Rows | None = None

    @classmethod
    def of_parts(cls, parts: Parts, size: tuple[int, int], rows: Rows) -> Decoded:
        tags: dict[str, Any] = {"colour": parts.colour, "metadata": parts.metadata, "parts": parts}
        return cls(size=size, rows=rows, orientation=parts.metadata.orientation, **tags)

    @property
    def grey(self) -> bool:
        return self.rows(slice(0, 1)).shape[2] < 3

    @property
    def deep(self) -> bool:
        return self.rows(slice(0, 1)).dtype != np.uint8

    def upright(
        self, convert: Callable[[Samples], NDArray[Any]]
    ) -> tuple[NDArray[Any], NDArray[np.uint8] | None]:
        """The converted samples, and the alpha unless it is opaque throughout."""
        orientation = self.orientation or 1
        shape = self.size if orientation >= 5 else self.size[::-1]
        first = self.rows(slice(0, 1))
        channels = 1 if first.shape[2] < 3 else 3
        pixels = np.empty((*shape, channels), convert(first[..., :channels]).dtype)
        alpha = np.empty(shape, np.uint8) if first.shape[2] > channels else None
        for strip in strips(*self.size):
            samples = self.rows(strip)
            _as_stored(pixels, orientation)[strip] = convert(samples[..., :channels])
            if alpha is not None:
                _as_stored(alpha, orientation)[strip] = to_8_bits(samples[..., channels])
        return pixels, None if alpha is None or alpha.min() == 255 else alpha


def strips(width: int, height: int) -> Iterator[slice]:
    step = max(1, _STRIP_PIXELS // width)
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def turned(stored: NDArray[Any], orientation: int) -> NDArray[Any]:
    """An upright view of an array that is stored in an EXIF orientation."""
    view = stored.swapaxes(0, 1) if orientation >= 5 else stored
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return view[::down, ::across]


def _as_stored(upright: NDArray[Any], orientation: int) -> NDArray[Any]:
    return turned(upright, {6: 8, 8: 6}.get(orientation, orientation))
