"""Progress of a local run, passed through files because its workers may be other processes."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple


class Progress(NamedTuple):
    """What the workers of a run have reported."""

    #: Photos to work on; None while the input is still being compared with the output.
    planned: int | None
    done: int
    failed: int
    #: The name, steps done and steps planned of each photo at the solver.
    solving: list[tuple[str, int, int]]
    loading: bool


def report(folder: str | None, who: str, **values: Any) -> None:
    """Replace what `who` last reported. Progress is never worth failing for."""
    if folder:
        draft = Path(folder, f"{who}.draft")
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps(values))
            os.replace(draft, draft.with_suffix(".json"))


def read_progress(folder: str) -> Progress:
    reports = [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]

    def each(key: str) -> list[Any]:
        return [values[key] for values in reports if values.get(key) is not None]

    return Progress(
        planned=next(iter(each("planned")), None),
        done=sum(each("done")),
        failed=sum(each("failed")),
        solving=[tuple(photo) for photos in each("solving") for photo in photos],
        loading=any(each("loading")),
    )
