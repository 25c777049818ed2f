"""What the runtime itself costs for a photo: decoding in a child process, and handing it over.

    python benchmarks/handover.py PHOTO [--repeats 10]

No model takes part. The figures are for one photo, and each is the median of the repeats. The
last ones are taken beside a thread that runs Python all the time, as one that launches a GPU's
kernels does. Each return from a system call must then wait its turn for the interpreter's lock.
"""

from __future__ import annotations

import argparse
import statistics
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from dctshield import Settings
from dctshield_transforms.runtime import Runtime


def decoders_cpu() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--repeats", type=int, default=10)
    args = parser.parse_args()
    runtime, data = Runtime(), args.photo.read_bytes()

    def decode() -> tuple[int, int]:
        with runtime.decoded(data, None, Settings(), 300) as photo:
            return photo.size

    def median(clock: Callable[[], float]) -> float:
        seconds = []
        for _ in range(args.repeats):
            started = clock()
            decode()
            seconds.append(clock() - started)
        return statistics.median(seconds)

    print("{} x {} pixels".format(*decode()))
    print(f"CPU time of the decoder process:  {median(decoders_cpu):.3f} s")
    print(f"CPU time of the worker process:   {median(time.process_time):.3f} s")
    print(f"wall time:                        {median(time.perf_counter):.3f} s")

    over, pauses = threading.Event(), [0.0]

    def run_python() -> None:
        last = time.perf_counter()
        while not over.is_set():
            now = time.perf_counter()
            pauses[0], last = max(pauses[0], now - last), now

    threading.Thread(target=run_python).start()
    print(f"wall time beside a busy thread:   {median(time.perf_counter):.3f} s")
    over.set()
    print(f"that thread's longest pause:      {pauses[0]:.3f} s")


if __name__ == "__main__":
    main()
