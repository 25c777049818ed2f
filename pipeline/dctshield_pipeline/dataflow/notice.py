"""What a finished run tells Cloud Monitoring. The alerts in infra/terraform depend on its form."""

from __future__ import annotations

import logging
from typing import Any

from apache_beam.metrics import Metrics

FINISHED_COUNTER = "runs_finished"

_log = logging.getLogger(__name__)


def announce(summary: Any) -> None:
    """Log and count a run, given the content of its run file."""
    Metrics.counter("dctshield", FINISHED_COUNTER).inc()
    _log.info(finished_line(summary))


def finished_line(summary: dict[str, Any]) -> str:
    totals = summary["totals"]
    # Of the photos tried, not of the archive, in which one night's failures would vanish.
    tried = totals["solved"] + totals["copied"] + totals["new_failures"]
    shown = ("protected", "unchanged", "weak", "failed", "deferred", "new_failures")
    figures = {name: totals[name] for name in shown}
    figures["new_failure_percent"] = 100 * totals["new_failures"] // max(tried, 1)
    pairs = " ".join(f"{name}={figure}" for name, figure in figures.items())
    return f"dctshield finished run {summary['run_id']}: {pairs}"
