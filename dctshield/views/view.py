"""One thing that may happen to a file: a site serves it, and it is cropped, shrunk, saved."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, replace
from typing import NamedTuple


class Span(NamedTuple):
    """A view along one axis: `start:stop` of the photo becomes `length` pixels.

    Of those, `first:last` reach the encoder; a tile is a view in which that is not all.
    """

    start: int
    stop: int
    length: int
    first: int
    last: int

    @classmethod
    def whole(cls, start: int, stop: int, length: int | None = None) -> Span:
        length = length or stop - start
        return cls(start, stop, length, 0, length)

    @property
    def shrink(self) -> float:
        """Photo pixels to one pixel of the view."""
        return (self.stop - self.start) / self.length

    @property
    def seen(self) -> tuple[float, float]:
        """The stretch of the photo that reaches the encoder."""
        return self.start + self.first * self.shrink, self.start + self.last * self.shrink

    def split(self, limit: int, overlap: int, rng: random.Random | None) -> list[Span]:
        """Equal spans of at most `limit` pixels that cover this one, on its grid of 8."""
        extent = self.last - self.first
        if extent <= limit:
            return [self]
        count = math.ceil((extent - overlap) / (limit - overlap))
        grain = 64 if overlap and limit >= 256 else 8
        size = grain * math.ceil((extent + (count - 1) * overlap) / count / grain)
        # Starts are counted in latent cells.
        final = math.ceil((extent - size) / 8)
        play = (size // 8 - math.ceil(final / (count - 1))) // 3
        spans = []
        for index in range(count):
            shift = rng.randint(-play, play) if rng and 0 < index < count - 1 else 0
            first = self.first + 8 * (index * final // (count - 1) + shift)
            spans.append(self._replace(first=first, last=min(self.last, first + size)))
        return spans


@dataclass(frozen=True)
class View:
    """A view of a photo. Its spans count in the photo's pixels, also where a copy is served."""

    across: Span
    down: Span
    #: A lower-case name from `PIL.Image.Resampling`.
    filter: str = "lanczos"
    #: The JPEG quality at which the view is saved.
    quality: int | None = None
    #: A copy of the whole photo, from which this view is taken.
    served: View | None = None

    @classmethod
    def own(cls, size: tuple[int, int]) -> View:
        """The photo as it was written."""
        return cls(Span.whole(0, size[0]), Span.whole(0, size[1]))

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width at the encoder."""
        return self.down.last - self.down.first, self.across.last - self.across.first

    @property
    def area(self) -> int:
        return math.prod(self.shape)

    def tiles(self, side: int, rng: random.Random | None = None) -> list[View]:
        """This view in tiles of at most `side` squared pixels; itself if it is that small.

        With `rng` they overlap, and their borders move from call to call, so no seam can form.
        """
        if self.area <= side * side:
            return [self]
        side -= side % 64
        overlap = max(24, side // 16) if rng else 0
        columns, rows = (span.split(side, overlap, rng) for span in (self.across, self.down))
        return [replace(self, across=across, down=down) for down in rows for across in columns]


def enlarged(size: tuple[int, int], long_side: int) -> tuple[int, int]:
    """`size` with its long side brought up to `long_side`, in an editor's multiples of 8."""
    width, height = (8 * max(1, round(side * long_side / max(size) / 8)) for side in size)
    return width, height


def shrunk(size: tuple[int, int], long_side: float) -> tuple[int, int]:
    """`size` with its long side brought down to `long_side`, in an editor's multiples of 8."""
    scale = long_side / max(size)
    if scale >= 1:
        return size
    width, height = (max(8, min(8 * round(side * scale / 8), side // 8 * 8)) for side in size)
    return width, height
