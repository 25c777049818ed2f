"""Which views a photo is optimised through, and which others it is checked on."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dctshield.views.view import Span, View, enlarged, shrunk

#: The most that a crop takes from each side.
MAX_CROP = 1 / 8
#: The same under `grids`, where each crop needs harm of its own and so fewer can be covered.
_MAX_GRID_CROP = 1 / 12
#: A cut-out of a larger photo is taken as if the photo had this long side.
MAX_CLOSE_UP = 4096
#: The filters that a step draws from. Most editors use Lanczos's.
FILTERS = ("lanczos", "lanczos", "lanczos", "bicubic", "bilinear", "box")

# Steps take these turns in order, so that even a short run meets each kind of view in the right
# proportion. A turn names one of three sizes in the edit range, or a close-up of the photo at its
# own resolution. It may add a crop, which also gives the sizes in between; a stretch to a square;
# a copy that a site has served as JPEG; or JPEG at the editor's size. A shift is a crop that is off
# centre. `middle` is the geometric mean of the range's ends, and `half` the arithmetic one. Few
# sizes mean few shapes, which is what batches and CUDA graphs need.
_TURNS = {
    "edits": (
        *("low crop", "high", "low", "middle", "low crop", "high", "low served", "low crop"),
        *("low square", "high", "middle crop", "low crop", "low", "high", "low crop", "low"),
    ),
    "edits+crops": (
        *("low", "high jpeg", "close", "low jpeg", "middle crop", "low crop jpeg"),
        *("close", "high", "low jpeg", "middle jpeg", "close", "low square served"),
    ),
    "grids": (
        *("low crop", "low", "half shift", "low served", "low crop", "low crop served"),
        *("low shift", "half", "low crop", "low", "low served", "low crop"),
        *("half", "low served", "low crop", "low"),
    ),
}
# A busy photo is hardest to protect at the range's high end. These turns give that end half of the
# steps, which takes some protection from the low end.
_SHARP_TURNS = _TURNS | {
    "edits": (
        *("high", "low crop", "high crop", "low served"),
        *("high", "low", "high crop", "low crop"),
    ),
}
# For a photo that is no larger than the range's low end. Some editors take it at its own size,
# which is `low` here. Others enlarge it to their own.
_SMALL_TURNS = {
    "edits": (
        *("enlarged", "low", "enlarged crop", "low crop"),
        *("enlarged", "low square", "enlarged crop", "low"),
    ),
    "edits+crops": ("enlarged", "low jpeg", "enlarged crop", "low jpeg", "low", "enlarged jpeg"),
    "grids": ("enlarged crop", "low", "enlarged", "low crop"),
}
#: What the check crops from the left, top, right and bottom. No step draws exactly this.
_CHECK_CROP = (0.031, 0.023, 0.019, 0.037)
_WHOLE = (0, 0, 0, 0)


@dataclass(frozen=True)
class Views:
    """The views of a photo of (width, height), of one of the kinds in `Recipe.views`.

    The kind `served` has checks only. It is for a copy to which all else has happened already.
    """

    kind: str
    size: tuple[int, int]
    edit_range: tuple[int, int]

    @property
    def long_sides(self) -> tuple[int, int]:
        """The range of long sides to which an editor shrinks this photo, or leaves it."""
        low, high = (min(side, max(self.size)) for side in self.edit_range)
        return low, high

    @property
    def is_small(self) -> bool:
        """Whether the photo is below the edit range, so that an editor may enlarge it."""
        return max(self.size) < self.edit_range[0]

    @property
    def sharpest(self) -> int:
        """The long side at which the sharpest uncropped view shows the photo."""
        high = self.long_sides[1]
        close = self.kind == "edits+crops"
        return min(max(self.size), max(high, MAX_CLOSE_UP)) if close else high

    @property
    def covers_checks(self) -> bool:
        """Whether more steps can help every check view."""
        return self.kind != "own" or self.long_sides[1] == max(self.size)

    def draw(self, step: int, rng: random.Random, *, sharp: bool = False) -> View:
        """The view of one step. With `sharp`, more steps take the range's high end."""
        if self.kind == "own":
            return View.own(self.size)
        low, high = self.long_sides
        usual = _SHARP_TURNS if sharp else _TURNS
        turns = (_SMALL_TURNS if low == max(self.size) else usual)[self.kind]
        place, *turn = turns[step % len(turns)].split()
        if place == "close":
            return self._close_up(rng)
        margins = [0.0] * 4
        deepest = _MAX_GRID_CROP if self.kind == "grids" else MAX_CROP
        if "crop" in turn:
            depth = deepest * rng.uniform(0.2, 1)
            margins = [depth * rng.uniform(0.97, 1) for _ in margins]
        if "shift" in turn:
            both = 2 * deepest * rng.uniform(0.2, 1)
            left, top = both * rng.random(), both * rng.random()
            margins = [left, top, both - left, both - top]
        if place == "enlarged":
            view = self._enlarged(margins)
        else:
            between = {"middle": math.sqrt(low * high), "half": (low + high) / 2}
            side = {"low": low, "high": high, **between}[place]
            view = self._cropped(margins, side, square="square" in turn)
        return replace(
            view,
            across=_trimmed(view.across, rng),
            down=_trimmed(view.down, rng),
            filter=rng.choice(FILTERS),
            served=self._served(rng.randint(65, 85)) if "served" in turn else None,
            quality=round(65 + 15 * rng.random() ** 2) if "jpeg" in turn else None,
        )

    def checks(self, centre: tuple[float, float]) -> list[View]:
        """The views on which the written file is judged; `centre` is the subject's, in pixels."""
        low, high = self.long_sides
        if self.kind == "own":
            sides = [] if self.covers_checks else sorted({low, high})
            return [View.own(self.size), *(self._cropped(_WHOLE, side) for side in sides)]
        margins = _WHOLE if self.kind == "served" else _CHECK_CROP
        # Under `edits` a crop at the low end is never the worst view, so it is left out.
        views = [self._cropped(margins, side) for side in sorted({low, high})]
        views = views[-1:] if self.kind == "edits" and self._served(80) else views
        views += [self._enlarged(margins)] * self.is_small
        # No step draws Hamming's filter, so this view was not optimised either.
        whole = replace(self._cropped(_WHOLE, low), filter="hamming")
        if self.kind == "served":
            return views
        if self.kind != "edits+crops":
            return views + [
                replace(whole, served=served) for served in [self._served(80)] if served
            ]
        views.append(replace(whole, quality=80))
        if self.sharpest > high:
            spans = []
            for middle, extent in zip(centre, self.size, strict=True):
                length = min(extent, round(low * max(self.size) / self.sharpest))
                start = min(max(0, round(middle - length / 2)), extent - length)
                spans.append(Span.whole(start, start + length, min(low, length)))
            views.append(View(spans[0], spans[1]))
        return views

    def _served(self, quality: int) -> View | None:
        """A site's JPEG at twice the range's low end, if the photo is nearly that large."""
        low = self.edit_range[0]
        if max(self.size) < 1.5 * low:
            return None
        return replace(self._cropped(_WHOLE, 2 * low), quality=quality)

    def _close_up(self, rng: random.Random) -> View:
        """All of the photo, off the block grid, as sharp as a cut-out is; tiles are the crops."""
        side = self.sharpest * (self.long_sides[1] / self.sharpest) ** max(0, rng.uniform(-1, 0.7))
        width, height = self.size
        return self._cropped((rng.randrange(8) / width, rng.randrange(8) / height, 0, 0), side)

    def _enlarged(self, margins: Sequence[float]) -> View:
        """The photo less its `margins`, brought up to the range's low end if it is below it."""
        view = self._cropped(margins, max(self.size))
        if not self.is_small:
            return view
        spans = zip((view.across, view.down), enlarged(self.size, self.edit_range[0]), strict=True)
        across, down = (Span.whole(span.start, span.stop, length) for span, length in spans)
        return View(across, down)

    def _cropped(self, margins: Sequence[float], long_side: float, *, square: bool = False) -> View:
        """The photo less its left, top, right and bottom `margins`, shrunk to `long_side`."""
        edges = []
        for extent, before, after in zip(self.size, margins[:2], margins[2:], strict=True):
            start, stop = round(before * extent), extent - round(after * extent)
            edges.append((start, stop) if stop - start >= 8 else (0, extent))
        (left, right), (top, bottom) = edges
        # A crop keeps the whole photo's shape, unless that would enlarge it.
        size = shrunk(self.size, long_side)
        if size[0] > right - left or size[1] > bottom - top:
            size = (right - left, bottom - top)
        if square:
            size = (min(max(size), right - left, bottom - top) // 8 * 8,) * 2
        return View(Span.whole(left, right, size[0]), Span.whole(top, bottom, size[1]))


def _trimmed(span: Span, rng: random.Random) -> Span:
    """A large span cut to a multiple of 64, so that a mixed archive yields few shapes."""
    spare = span.length % 64
    if span.length < 256 or not spare:
        return span
    first = 8 * rng.randrange(spare // 8 + 1)
    return span._replace(first=first, last=first + span.length - spare)
