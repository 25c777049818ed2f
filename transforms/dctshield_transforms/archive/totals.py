"""Totals over results rows, as the run file and the commands show them."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any

from dctshield_transforms.archive.rows import STATUSES, ResultRow

#: Reasons of rows that repeat an outcome that was already known.
_KNOWN = ("unchanged", "retry", "duplicate")
#: Reasons of rows whose figures were not paid for by their run.
_NOT_SOLVED = ("unchanged", "refreshed", "duplicate")


@dataclasses.dataclass
class Totals:
    """Sums that can be built in parts and merged."""

    statuses: Counter[str] = dataclasses.field(default_factory=Counter)
    reasons: Counter[str] = dataclasses.field(default_factory=Counter)
    failures: Counter[str] = dataclasses.field(default_factory=Counter)
    devices: Counter[str] = dataclasses.field(default_factory=Counter)
    examples: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    sums: Counter[str] = dataclasses.field(default_factory=Counter)

    def add(self, row: ResultRow) -> Totals:
        self.statuses[row.status] += 1
        self.sums["outdated"] += row.outdated
        if row.reason:
            self.reasons[row.reason] += 1
        if row.error_kind and row.status != "skipped":
            self.failures[row.error_kind] += 1
            self.sums["new_failures"] += row.reason not in _KNOWN
            self.examples.setdefault(
                row.error_kind, {"source_uri": row.source_uri, "error": row.error}
            )
        if row.copied:
            self.sums["copied"] += 1
        elif row.steps and row.reason not in _NOT_SOLVED:
            figures: dict[str, Any] = {"seconds": row.seconds, "ratio": row.latent_ratio}
            self.sums.update(figures, solved=1, steps=row.steps)
            self.devices[row.device or ""] += 1
        return self

    def merge(self, other: Totals) -> Totals:
        self.statuses.update(other.statuses)
        self.reasons.update(other.reasons)
        self.failures.update(other.failures)
        self.sums.update(other.sums)
        self.devices.update(other.devices)
        self.examples = other.examples | self.examples
        return self

    def as_json(self) -> dict[str, Any]:
        solved = self.sums["solved"]
        return {
            "rows": self.statuses.total(),
            **{status: self.statuses[status] for status in STATUSES},
            **{key: self.sums[key] for key in ("outdated", "copied", "new_failures", "solved")},
            "steps": self.sums["steps"],
            "solver_seconds": self.sums["seconds"],
            "mean_latent_ratio": self.sums["ratio"] / solved if solved else None,
            "devices": dict(self.devices),
            "reasons": dict(self.reasons),
            "failures": {
                kind: {"count": count, **self.examples[kind]}
                for kind, count in self.failures.most_common()
            },
        }
