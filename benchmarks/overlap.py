"""How busy the solver is kept when storage is slow.

    python benchmarks/overlap.py [--photos 100] [--latency 0.1] [--solve 0.2]
    python benchmarks/overlap.py --photos 1000 --latency 0 --solve 0.01 --rate 50

The real job runs, with real decoding. Every read, look-up, write and delete waits `--latency`
first, and a stand-in for the solver takes one photo at a time for `--solve` seconds. The share is
of the time from the first storage call for a photo to the last. The exit status is 1 below 90%.
With `--rate`, it is 1 below that many photos a second instead. That shows whether the pipeline
keeps up with a quick solver on a local disk.
"""

from __future__ import annotations

import argparse
import functools
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from PIL import Image, ImageChops

from dctshield import Protected
from dctshield_pipeline.local import launch
from dctshield_transforms import Run
from dctshield_transforms.archive import immunize
from dctshield_transforms.storage import Store

TARGET = 0.9


class TimedSolver:
    """Stands in for `Shield`."""

    batch_size = 1
    form = "a stand-in"

    def __init__(self, settings: Any, read: Any, seconds: float) -> None:
        self._seconds = seconds
        self._lock = threading.Lock()

    def estimate(self, *_: Any) -> float:
        return self._seconds

    def protect(self, photo: Any, **_: Any) -> Protected:
        with self._lock:
            time.sleep(self._seconds)
        figures: dict[str, Any] = {"latent_ratio": 0.5, "psnr": 30.0, "ssim": 0.9, "weak": False}
        return Protected(data=bytes(50_000), format="jpeg", width=512, height=512, **figures)

    def close(self) -> None:
        pass


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--latency", type=float, default=0.1)
    parser.add_argument("--solve", type=float, default=0.2)
    parser.add_argument("--rate", type=float, help="photos a second to reach")
    args = parser.parse_args()
    solver: Any = functools.partial(TimedSolver, seconds=args.solve)
    #: The wall and CPU time at the start and the end of each photo.
    moments: list[tuple[float, float]] = []

    def delayed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            time.sleep(args.latency)
            return function(*arguments)

        return call

    def timed_attempt(*arguments: Any, attempt: Callable[..., Any] = immunize.attempt) -> Any:
        moments.append((time.perf_counter(), time.process_time()))
        task = attempt(*arguments)
        moments.append((time.perf_counter(), time.process_time()))
        return task

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Store, "_call", delayed(Store._call)),
        mock.patch.object(immunize, "attempt", timed_attempt),
    ):
        photo = Image.effect_mandelbrot((512, 512), (-2, -1.5, 1, 1.5), 50).convert("RGB")
        for number in range(args.photos):
            # Each differs, since copies of one picture are solved only once.
            ImageChops.offset(photo, number, number // 512).save(Path(folder, f"{number}.jpg"))
        summary = launch.launch(
            Run(input=folder, output=f"{folder}/out", shield=solver), launch.pipeline_options([])
        )

    if summary["totals"]["protected"] != args.photos:
        sys.exit(f"not every photo was protected: {summary['totals']}")
    span, cpu = (last - first for last, first in zip(max(moments), min(moments), strict=True))
    busy = args.photos * args.solve / span
    print(f"{args.photos} photos in {span:.1f} s: the solver was busy {busy:.1%} of the time")
    rate, cost = args.photos / span, 1000 * cpu / args.photos
    print(f"{rate:.1f} photos a second, at {cost:.1f} ms of CPU each besides the decoders'")
    return int(rate < args.rate if args.rate else busy < TARGET)


if __name__ == "__main__":
    sys.exit(main())
