"""The output folder of an evaluation."""

from __future__ import annotations

import collections
import json
import time
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from dctshield import SettingsError
from dctshield.evaluation.protocol import Protocol
from dctshield.evaluation.rows import FAILED, MEASURED, Row
from dctshield.evaluation.summary import Summary
from dctshield_pipeline.evaluate import parquet, tables
from dctshield_pipeline.evaluate.findings import Findings
from dctshield_transforms import Run, locations
from dctshield_transforms.archive import Causes, Output

RECORD = "evaluation.json"
TABLES = "tables.md"


def begin(run: Run) -> None:
    """Claim the folder, which also shows that it is writable before any work is paid for."""
    output = Output(run.output, run.output_store)
    others = [name for name in output.names_in("") if not name.startswith(".")]
    if others and RECORD not in others:
        raise SettingsError(
            f"{run.output} holds other files, such as {others[0]}; "
            "give the evaluation a folder of its own"
        )
    _record(output, {"run_id": run.id, "finished": False})


def write(run: Run, protocol: Protocol, rows: Iterable[Row], summaries: Iterable[Summary]) -> None:
    """Replace the results, tables and plots, and then the record that vouches for them."""
    from dctshield_pipeline.evaluate import plots

    output = Output(run.output, run.output_store)
    findings = Findings(protocol, summaries)
    output.write("results.parquet", parquet.results_file(rows))
    output.write("summary.parquet", parquet.summary_file(findings.summaries))
    output.write(TABLES, tables.markdown(findings).encode(), "text/markdown; charset=utf-8")
    for name, draw in plots.PLOTS.items():
        if picture := plots.png(draw, findings):
            output.write(f"plots/{name}.png", picture, "image/png")
        else:
            output.delete(f"plots/{name}.png")
    described = protocol.describe()
    described["target"] = described["target"] and locations.public(described["target"])
    _record(
        output,
        {
            "run_id": run.id,
            "finished": True,
            "seconds": round(time.time() - run.started, 1),
            "version": metadata.version("dctshield"),
            "protocol": described,
            "not_measured": findings.not_measured(),
            **_totals(rows),
        },
    )


def read_record(run: Run) -> dict[str, Any]:
    """What the evaluation in the run's output last recorded."""
    record: dict[str, Any] = json.loads(Output(run.output, run.output_store).read(RECORD) or "{}")
    return record


def _record(output: Output, values: dict[str, Any]) -> None:
    text = json.dumps({"schema_version": parquet.SCHEMA_VERSION, **values}, indent=1)
    output.write(RECORD, f"{text}\n".encode(), "application/json")


def _totals(rows: Iterable[Row]) -> dict[str, Any]:
    statuses: collections.Counter[str] = collections.Counter()
    failures, skips = Causes(), Causes()
    photos = set()
    for row in rows:
        statuses[row.status] += 1
        if row.status == MEASURED:
            photos.add((row.source_uri, row.manifest_row))
        else:
            causes = failures if row.status == FAILED else skips
            causes.add(row.error_kind or "", row.source_uri, row.error)
    return {"photos": len(photos), "rows": dict(statuses), "failures": failures, "skips": skips}
