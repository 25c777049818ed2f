"""Everything that the page says of the rows, gathered in one pass and in bounded memory."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctshield_pipeline.report.histogram import Histogram
from dctshield_transforms import ResultRow
from dctshield_transforms.archive import from_arrow

GROUPS = ("weakest", "noisiest", "typical")

_EXAMPLES = 3
# Typical photos are picked from this many. Sorting by checksum makes it a fair, repeatable sample.
_SAMPLE = 500


@dataclasses.dataclass
class Cause:
    """The rows that share an `error_kind`."""

    rows: int = 0
    examples: list[ResultRow] = dataclasses.field(default_factory=list)


class Overview:
    """Totals, causes, distributions, and `gallery` photos for each of the gallery's groups."""

    def __init__(self, batches: Iterable[pa.RecordBatch], gallery: int) -> None:
        self.statuses: Counter[str] = Counter()
        #: The statuses of the rows' renditions.
        self.renditions: Counter[str] = Counter()
        self.failures: dict[str, Cause] = {}
        self.skips: dict[str, Cause] = {}
        self.ratio = Histogram(top=2, per_unit=1000)
        #: Of the photos that are judged by their round trip, which `ratio` leaves out.
        self.likeness = Histogram(top=2, per_unit=1000)
        self.psnr = Histogram(top=100, per_unit=20)
        self._gallery = gallery
        shown = len(GROUPS) * gallery
        self._weakest = _Extremes(shown, kept="descending")
        self._noisiest = _Extremes(shown, noise="descending", psnr="ascending")
        self._sample = _Extremes(_SAMPLE, output_sha256="ascending")
        for batch in batches:
            self._add(pa.Table.from_batches([batch]))

    def gallery(self) -> dict[str, list[ResultRow]]:
        """The groups take turns, so that no photo is shown twice and a small run fills each."""
        if not (self.psnr.total and self._gallery):
            return {}
        tables = self._weakest.table(), self._noisiest.table(), self._typical_first()
        queues = dict(zip(GROUPS, map(_rows, tables), strict=True))
        shown: set[str | None] = set()
        groups: dict[str, list[ResultRow]] = {}
        for group in GROUPS * self._gallery:
            if row := next((row for row in queues[group] if row.output_path not in shown), None):
                shown.add(row.output_path)
                groups.setdefault(group, []).append(row)
        return groups

    def _add(self, table: pa.Table) -> None:
        self.statuses.update(_counts(table["status"]))
        skipped, explained = pc.field("status") == "skipped", pc.field("error_kind").is_valid()
        _add_causes(self.failures, table.filter(explained & ~skipped))
        _add_causes(self.skips, table.filter(explained & skipped))
        reason = pc.field("reason")
        table = table.filter(reason.is_null() | (reason != "duplicate"))
        self.renditions.update(
            _counts(pc.struct_field(pc.list_flatten(table["renditions"]), "status"))
        )
        measured = table.filter(
            pc.field("status").isin(["protected", "unchanged", "weak"])
            & ~pc.field("latent_ratio").is_null(nan_is_null=True)
            & ~pc.field("psnr").is_null(nan_is_null=True)
        )
        if not measured.num_rows:
            return
        weak = np.asarray(pc.equal(measured["status"], "weak"))
        share = pc.divide(
            measured["likeness"],
            pc.min_element_wise(measured["source_likeness"], measured["control_likeness"]),
        )
        kept, by_likeness = (
            pc.coalesce(share, measured["latent_ratio"]),
            np.asarray(share.is_valid()),
        )
        for histogram, chosen in ((self.likeness, by_likeness), (self.ratio, ~by_likeness)):
            histogram.add(np.nan_to_num(kept.to_numpy(), nan=1)[chosen], weak[chosen])
        self.psnr.add(measured["psnr"].to_numpy(), weak)
        if self._gallery:
            # Rows of an earlier release have no visibility. They follow the others, by PSNR.
            measured = measured.append_column("noise", measured["visibility"].fill_null(-1.0))
            measured = measured.append_column("kept", kept)
            for extremes in (self._weakest, self._noisiest, self._sample):
                extremes.add(measured)

    def _typical_first(self) -> pa.Table:
        """The sample, in the order of its distance from the medians."""
        sample = self._sample.table()
        distances = [
            _distance(row["kept"], self.ratio if row["likeness"] is None else self.likeness)
            + _distance(row["psnr"], self.psnr)
            for row in sample.select(["kept", "likeness", "psnr"]).to_pylist()
        ]
        return sample.take(np.argsort(distances, kind="stable"))


def _distance(value: float, histogram: Histogram) -> float:
    """From the median, in units of the spread."""
    spread = histogram.quantile(0.9) - histogram.quantile(0.1)
    return abs(value - histogram.quantile(0.5)) / (spread or 1)


class _Extremes:
    """The first `size` rows in the order of some columns."""

    def __init__(self, size: int, **order: Literal["ascending", "descending"]) -> None:
        self._keys = [*order.items(), ("output_path", "ascending")]
        self._size = size
        self._kept: list[pa.Table] = []

    def add(self, table: pa.Table) -> None:
        self._kept = [self._first(pa.concat_tables([*self._kept, self._first(table)]))]

    def table(self) -> pa.Table:
        return self._kept[0].sort_by(self._keys)

    def _first(self, table: pa.Table) -> pa.Table:
        return table.take(pc.select_k_unstable(table, self._size, self._keys))


def _add_causes(causes: dict[str, Cause], table: pa.Table) -> None:
    for kind, count in _counts(table["error_kind"]).items():
        cause = causes.setdefault(kind, Cause())
        cause.rows += count
        if wanted := _EXAMPLES - len(cause.examples):
            cause.examples += _rows(table.filter(pc.field("error_kind") == kind).slice(0, wanted))


def _counts(column: pa.ChunkedArray) -> dict[str, int]:
    return {found["values"]: found["counts"] for found in pc.value_counts(column).to_pylist()}


def _rows(table: pa.Table) -> list[ResultRow]:
    return [row for batch in table.to_batches() for row in from_arrow(batch)]
