"""Progress of a local run, passed through files because its workers may be other processes."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

_REPORT_SECONDS = 0.5


class RunProgress(NamedTuple):
    """What the workers of a run have reported."""

    #: Photos to work on; None while the input is still being compared with the output.
    planned: int | None
    done: int
    failed: int
    #: The name, steps done and steps planned of each photo at the solver. Both may be 0.
    solving: list[tuple[str, int, int]]
    loading: bool
    #: The device and the form of its encoder, once a model is loaded.
    form: str | None = None
    #: On a CPU, the solver's own guess of the wall time for one more photo.
    seconds_a_photo: float | None = None


def report_planned(folder: str | None, photos: int) -> None:
    report(folder, "plan", planned=photos)


def report(folder: str | None, who: str, **values: Any) -> None:
    """Replace what `who` last reported. Progress is never worth failing for."""
    if folder:
        draft = Path(folder, f"{who}.draft")
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps(values))
            os.replace(draft, draft.with_suffix(".json"))


def read_progress(folder: str) -> RunProgress:
    reports = [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]

    def each(key: str) -> list[Any]:
        return [values[key] for values in reports if values.get(key) is not None]

    paces = each("seconds_a_photo")
    return RunProgress(
        planned=next(iter(each("planned")), None),
        done=sum(each("done")),
        failed=sum(each("failed")),
        solving=[tuple(photo) for photos in each("solving") for photo in photos],
        loading=any(each("loading")),
        form=next(iter(each("form")), None),
        seconds_a_photo=sum(paces) / len(paces) ** 2 if paces else None,
    )


class Reporter:
    """Reports one process's work on a run, from a thread that lives while photos are in flight.

    `heartbeat` is a number of seconds, and a function for that thread to call so often.
    """

    def __init__(
        self, folder: str | None = None, heartbeat: tuple[float, Callable[[], None]] | None = None
    ) -> None:
        self._folder, self._heartbeat = folder, heartbeat
        self._name = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._reporting = self._loading = False
        self._last_heartbeat = time.monotonic()
        self._in_flight = self._done = self._failed = 0
        self._estimating = threading.Lock()
        self._form: str | None = None
        self._estimated_photos, self._estimated_seconds = 0, 0.0
        self._solving: dict[object, tuple[str, int, int]] = {}

    def started(self) -> None:
        with self._lock:
            self._in_flight += 1
            if not self._reporting:
                self._reporting = True
                threading.Thread(target=self._report, name="dctshield-report", daemon=True).start()

    def finished(self, failed: bool) -> None:
        with self._lock:
            self._in_flight -= 1
            self._done += 1
            self._failed += failed

    def expect(self, form: str, estimate: Callable[[], float] = lambda: 0.0) -> None:
        """Note a photo that is about to be solved on the device that `form` names.

        On a CPU the solver takes nearly all of a photo's time, which may be minutes, so its
        `estimate` is passed on to whoever watches. On a GPU it would mislead: decoding and storage
        count as much, and the measured rate is known within seconds.
        """
        self._form = form
        if not (self._folder and form.startswith("cpu")):
            return
        # The first estimate times the encoder, which no other photo may use meanwhile.
        with self._estimating:
            seconds = estimate()
        with self._lock:
            self._estimated_photos += 1
            self._estimated_seconds += seconds

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        self._loading = True
        try:
            yield
        finally:
            self._loading = False

    @contextlib.contextmanager
    def solving(self, name: str) -> Iterator[Callable[..., None]]:
        """Gives a function that takes the steps done and planned, and optionally another name."""
        ticket = object()

        def stepped(done: int, planned: int, name: str = name) -> None:
            with self._lock:
                self._solving[ticket] = (name, done, planned)

        try:
            yield stepped
        finally:
            with self._lock:
                self._solving.pop(ticket, None)

    def _report(self) -> None:
        reporting = True
        while reporting:
            time.sleep(_REPORT_SECONDS)
            with self._lock:
                reporting = self._reporting = self._in_flight > 0
                photos = self._estimated_photos
                values = {
                    "done": self._done,
                    "failed": self._failed,
                    "solving": list(self._solving.values()),
                    "loading": self._loading,
                    "form": self._form,
                    "seconds_a_photo": self._estimated_seconds / photos if photos else None,
                }
            report(self._folder, self._name, **values)
            if reporting and self._heartbeat:
                seconds, beat = self._heartbeat
                if time.monotonic() - self._last_heartbeat > seconds:
                    self._last_heartbeat = time.monotonic()
                    beat()
