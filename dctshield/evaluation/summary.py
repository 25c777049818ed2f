"""From the rows of one experiment, over all photos, to its figures."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dctshield.evaluation.rows import FIGURES, Row

#: FID's bias grows as the photos get fewer. The paper's smaller set has 56.
MIN_FID_PHOTOS = 50


@dataclasses.dataclass(frozen=True, order=True)
class Experiment:
    """What the rows that are averaged together share. An empty `editor` means the noise itself."""

    masked: bool
    method: str
    control: bool = False
    purifier: str = ""
    editor: str = ""

    @classmethod
    def of(cls, row: Row) -> Experiment:
        return cls(row.masked, row.method or "", row.control, row.purifier or "", row.editor or "")


@dataclasses.dataclass(frozen=True)
class Summary:
    """The means of one experiment, and its FID."""

    experiment: Experiment
    photos: int
    figures: dict[str, float]
    #: Why a metric is missing or, if it is among the figures, why it leaves some photos out.
    not_measured: dict[str, str]


def summarise(measured: Iterable[Row]) -> Summary:
    rows = sorted(measured, key=lambda row: (row.source_uri, row.manifest_row or 0))
    figures = {}
    for name in FIGURES:
        if values := [value for row in rows if (value := getattr(row, name)) is not None]:
            figures[name] = statistics.fmean(values)
    reasons = {name: reason for row in rows for name, reason in row.not_measured.items()}
    pairs = [np.frombuffer(row.features, np.float32).reshape(2, -1) for row in rows if row.features]
    if len(pairs) >= MIN_FID_PHOTOS:
        figures["fid"] = frechet_distance(*np.stack(pairs, axis=1).astype(np.float64))
    elif pairs:
        reasons["fid"] = f"it needs at least {MIN_FID_PHOTOS} photos"
    return Summary(Experiment.of(rows[0]), len(rows), figures, reasons)


def frechet_distance(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Between Gaussians fitted to two sets of features (N, D).

    With each covariance written as RᵀR, the trace of the root of their product is the nuclear
    norm of R₁R₂ᵀ. That is exact and quick where N is far below D, as it is here.
    """
    roots: list[Any] = [
        np.linalg.qr((part - part.mean(0)) / np.sqrt(len(part) - 1), mode="r")
        for part in (first, second)
    ]
    squares = sum(np.square(part).sum() for part in (first.mean(0) - second.mean(0), *roots))
    return max(0.0, float(squares - 2 * np.linalg.norm(roots[0] @ roots[1].T, "nuc")))
