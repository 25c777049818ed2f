"""A local run's progress, on one line of a terminal or as plain lines in a log."""

from __future__ import annotations

import shutil
import sys
import time

from dctshield_pipeline.local.pace import Pace
from dctshield_pipeline.terminal import duration, printable
from dctshield_transforms.runtime import RunProgress

# A log gets a line this often at first, and less often as the run grows long.
_LOG_SECONDS = 5
_MAX_LOG_SECONDS = 300
# A run on a CPU that would take longer than this comes with advice.
_LONG_SECONDS = 2 * 3600
_ADVICE = (
    "A GPU is far quicker. On this CPU, --limit N does N photos now and leaves the rest to later "
    "runs. A lower top of --edit-range, as in 512-768, costs less but covers fewer editors."
)


def outlook(progress: RunProgress) -> list[str]:
    """The device and, on a CPU, the time that the run should take, with advice if that is long."""
    photos = (progress.planned or 0) - progress.done
    seconds = photos * (progress.seconds_a_photo or 0)
    line = f"Running on {progress.form}"
    if seconds < 1:
        return [f"{line}."]
    line += f": about {duration(seconds)} for {photos:,} photo{'s' * (photos != 1)}."
    return [line, _ADVICE] if seconds > _LONG_SECONDS else [line]


class Meter:
    """Writes to stderr."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._started = time.monotonic()
        self._next_line = self._started
        self._stage = ""
        self._form: str | None = None
        self._pace: Pace | None = None

    def show(self, progress: RunProgress) -> None:
        now = time.monotonic()
        if progress.form and progress.form != self._form:
            self._form = progress.form
            self.close()
            print(*outlook(progress), sep="\n", file=sys.stderr, flush=True)
        stage, details = self.describe(progress, now)
        line = printable(f"{stage}{details}")
        if self._live:
            self._overwrite(line[: shutil.get_terminal_size().columns - 1])
        elif stage != self._stage or now >= self._next_line:
            elapsed = now - self._started
            print(f"[{duration(elapsed)}] {line}", file=sys.stderr, flush=True)
            self._next_line = now + min(_MAX_LOG_SECONDS, max(_LOG_SECONDS, elapsed / 20))
        self._stage = stage

    def close(self) -> None:
        if self._live:
            self._overwrite("")

    def describe(self, progress: RunProgress, now: float) -> tuple[str, str]:
        """The stage of the run, and how far it has come."""
        if progress.planned is None:
            return "Finding the photos that need work", ""
        if progress.loading:
            self._pace = None
            return "Loading the model", ""
        if progress.done >= progress.planned:
            return "Writing the results", ""
        if not (progress.form or progress.done or progress.solving):
            return "Reading the first photos", ""
        parts = [f"{progress.done:,} of {progress.planned:,} photos done"]
        if progress.failed:
            parts.append(f"{progress.failed:,} failed")
        done = progress.done + _parts_done(progress)
        self._pace = self._pace or Pace(now, done)
        left = self._pace.seconds_left(now, done, len(progress.solving), progress.planned)
        if left:  # It is 0 while the last photo is checked, which may take a while.
            parts.append(f"ETA {duration(left)}")
        if progress.solving:
            name, step, steps = max(progress.solving, key=lambda p: (p[1] < p[2], p[1]))
            parts.append(f"step {step}/{steps} of {name}" if steps else f"at {name}")
        return "Protecting", f": {', '.join(parts)}"

    @staticmethod
    def _overwrite(line: str) -> None:
        print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


def _parts_done(progress: RunProgress) -> float:
    """The photos' worth of steps taken. Only on a CPU are the steps most of a photo's time."""
    if not (progress.form or "").startswith("cpu"):
        return 0
    return sum(step / steps for _, step, steps in progress.solving if steps)
