"""A distribution kept in fine, fixed bins, and drawn in a few round ones."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_MAX_BARS = 40
_MIN_SPAN = 100


class Bar(NamedTuple):
    """The photos with `low <= value < high`, and how many of them are weak."""

    low: float
    high: float
    photos: int
    weak: int


class Histogram:
    """Counts values from 0 to `top` in bins of 1 / `per_unit`. The last bin takes any above."""

    def __init__(self, top: int, per_unit: int) -> None:
        self._per_unit = per_unit
        self._photos = np.zeros(top * per_unit, np.int64)
        self._weak = np.zeros_like(self._photos)

    def add(self, values: NDArray[np.float64], weak: NDArray[np.bool_]) -> None:
        size = len(self._photos)
        # The small term keeps a value such as 0.57 from falling below its own bin.
        bins = np.clip(values * self._per_unit + 1e-6, 0, size - 1).astype(np.int64)
        self._photos += np.bincount(bins, minlength=size)
        self._weak += np.bincount(bins[weak], minlength=size)

    @property
    def total(self) -> int:
        return int(self._photos.sum())

    def quantile(self, share: float) -> float:
        """The value below which this share of the photos lies, to within one fine bin."""
        rank = max(1, math.ceil(share * self.total))
        return int(np.searchsorted(self._photos.cumsum(), rank)) / self._per_unit

    def bars(self, marks: Iterable[float] = ()) -> list[Bar]:
        """Bars of a round width, over the range in use, which is widened to hold the `marks`."""
        used = [*np.flatnonzero(self._photos), *(mark * self._per_unit for mark in marks)]
        first, last = round(min(used)), round(max(used))
        margin = max(0, _MIN_SPAN - (last - first)) // 2
        first, last = max(0, first - margin), last + margin
        widths = (digit * 10**power for power in range(6) for digit in (1, 2, 5))
        width = next(w for w in widths if last // w - first // w < _MAX_BARS)
        return [
            Bar(
                start / self._per_unit,
                (start + width) / self._per_unit,
                int(self._photos[start : start + width].sum()),
                int(self._weak[start : start + width].sum()),
            )
            for start in range(first // width * width, last + 1, width)
        ]
