"""Totals over results rows, as the run file and the commands show them."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any

from dctshield_transforms.archive.model.failures import LEFT_OUT_FOLDER
from dctshield_transforms.archive.model.rows import REWORKED, STATUSES, File, ResultRow, main_figure

#: What a run can do to a file that was published before it.
EFFECTS = ("replaced", "rewritten", "renamed", "removed")

#: Reasons of rows that repeat an outcome that was already known.
_KNOWN = ("unchanged", "refreshed", "retry", "duplicate")
#: Reasons of rows whose figures were not paid for by their run.
_NOT_SOLVED = ("unchanged", "refreshed", "duplicate", *REWORKED)
_RENDITION_COUNTS = ("protected", "weak", "failed", "solved", "solver_seconds")
_WEAK_EXAMPLES = 10


def was_solved(file: ResultRow | File) -> bool:
    """Whether a row's own run paid for its main file, or for this one of its renditions."""
    return file.steps is not None and not file.copied and file.reason not in _NOT_SOLVED


class Causes(dict[str, dict[str, Any]]):
    """By `error_kind`, the `count` of rows, and the `source_uri` and `error` of the first."""

    def add(self, kind: str, source_uri: str | None, error: str | None, count: int = 1) -> None:
        first = self.setdefault(kind, {"count": 0, "source_uri": source_uri, "error": error})
        first["count"] += count


@dataclasses.dataclass
class Totals:
    """Sums that can be built in parts and merged."""

    statuses: Counter[str] = dataclasses.field(default_factory=Counter)
    reasons: Counter[str] = dataclasses.field(default_factory=Counter)
    failures: Causes = dataclasses.field(default_factory=Causes)
    #: The folders that a scan did not enter, by what they are, such as `a recycle bin`.
    left_out: Causes = dataclasses.field(default_factory=Causes)
    devices: Counter[str] = dataclasses.field(default_factory=Counter)
    sums: Counter[str] = dataclasses.field(default_factory=Counter)
    #: The renditions by status, and how many were `solved`, in how many `solver_seconds`.
    renditions: Counter[str] = dataclasses.field(default_factory=Counter)
    #: By encoder, the sum of the solved files' ratios, and their number.
    ratios: Counter[str] = dataclasses.field(default_factory=Counter)
    measured: Counter[str] = dataclasses.field(default_factory=Counter)
    #: The `latent_ratio`, source, PSNR and `main_figure` of the weakest files in `weak/`.
    weakest: list[tuple[float, str, float, str]] = dataclasses.field(default_factory=list)

    def add(self, row: ResultRow) -> Totals:
        self.statuses[row.status] += 1
        self.sums["outdated"] += row.outdated
        if row.reason:
            self.reasons[row.reason] += 1
        if row.error_kind and row.status != "skipped":
            self.failures.add(row.error_kind, row.source_uri, row.error)
            self.sums["new_failures"] += row.reason not in _KNOWN
        if row.error_kind == LEFT_OUT_FOLDER:
            self.left_out.add(row.error or "", row.source_uri, row.error)
        if row.reason != "duplicate":
            self._add_photo(row)
        return self

    def _add_photo(self, row: ResultRow) -> None:
        self.sums["copied"] += row.copied
        self.sums["paused"] += bool(row.retry_after)
        self.sums["masked"] += bool(row.mask_uri and row.output_path and row.status != "weak")
        self._add_file(row, row.source_uri, "")
        if was_solved(row):
            figures: dict[str, Any] = {"ratio": row.latent_ratio or 0}
            self.sums.update(figures, solved=1, files=bool(row.output_path))
            if row.likeness is not None:
                figures = {"likeness": row.likeness, "source_likeness": row.source_likeness or 0}
                self.sums.update(figures, round_trips=1)
            self.devices[row.device or ""] += 1
            self.ratios.update(row.latent_ratios)
            self.measured.update(row.latent_ratios.keys())
        for file in row.renditions:
            label = f"rendition {file.rendition}: "
            self._add_file(file, row.source_uri, label)
            self.renditions[file.status] += 1
            if file.error_kind:
                self.failures.add(file.error_kind, row.source_uri, f"{label}{file.error}")
            if was_solved(file):
                figures = {"solved": 1, "solver_seconds": file.seconds or 0}
                self.renditions.update(figures)

    def _add_file(self, file: ResultRow | File, source_uri: str | None, label: str) -> None:
        # Removals are counted where they happen, since most concern photos that have no row.
        if file.effect in EFFECTS and file.effect != "removed":
            self.sums[file.effect] += 1
        if file.status == "weak" and file.output_path:
            self.sums["weak_files"] += 1
            figure = label + main_figure(file)
            self._add_weak([(file.latent_ratio or 0, source_uri or "", file.psnr or 0, figure)])
        if was_solved(file):
            cost: dict[str, Any] = {"seconds": file.seconds or 0, "steps": file.steps or 0}
            self.sums.update(cost)

    def _add_weak(self, more: list[tuple[float, str, float, str]]) -> None:
        self.weakest = sorted(self.weakest + more, reverse=True)[:_WEAK_EXAMPLES]

    def merge(self, other: Totals) -> Totals:
        for name in ("statuses", "reasons", "sums", "renditions", "devices", "ratios", "measured"):
            getattr(self, name).update(getattr(other, name))
        for mine, theirs in ((self.failures, other.failures), (self.left_out, other.left_out)):
            for kind, cause in theirs.items():
                mine.add(kind, **cause)
        self._add_weak(other.weakest)
        return self

    def as_json(self) -> dict[str, Any]:
        files, round_trips = self.sums["files"], self.sums["round_trips"]
        return {
            "rows": self.statuses.total(),
            **{status: self.statuses[status] for status in STATUSES},
            **{key: self.sums[key] for key in ("outdated", "copied", "new_failures", "solved")},
            **{key: self.sums[key] for key in (*EFFECTS, "masked", "paused", "weak_files")},
            **{key: self.sums[key] for key in ("orphaned", "to_purge")},
            "renditions": {key: self.renditions[key] for key in _RENDITION_COUNTS},
            "weakest": [
                {"source_uri": uri, "latent_ratio": ratio, "psnr": psnr, "figure": figure}
                for ratio, uri, psnr, figure in self.weakest
            ],
            "steps": self.sums["steps"],
            "solver_seconds": self.sums["seconds"],
            "mean_latent_ratio": self.sums["ratio"] / files if files else None,
            "mean_latent_ratios": {
                name: self.ratios[name] / n for name, n in self.measured.items()
            },
            **{
                f"mean_{figure}": self.sums[figure] / round_trips if round_trips else None
                for figure in ("likeness", "source_likeness")
            },
            "left_out": dict(sorted(self.left_out.items())),
            "devices": dict(self.devices),
            "reasons": dict(self.reasons),
            "failures": dict(sorted(self.failures.items(), key=lambda item: -item[1]["count"])),
        }
