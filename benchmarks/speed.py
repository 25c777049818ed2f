"""The default on one whole photo, beside the paper's 1000 steps on one 512 × 512 image.

The paper's loop is scaled from a few steps. Neither time includes loading the model. The host's
share is the CPU time of the calling thread, which does all that stays on the host beside a GPU.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks import contenders
from dctshield import Protected, Settings, Shield, protection
from dctshield.checks import fidelity
from dctshield.checks.measuring import Check
from dctshield.solver import solver
from dctshield.solver.priced import PricedDelta
from dctshield.solver.search import Search

#: Where each part's time is spent. The rest is the host's: reading, writing and copying.
PARTS = {
    "The pass, with its eye": [(Search, "__init__")],
    "The solver's steps": [(solver, "accumulate"), (Search, "step")],
    "Levels": [(PricedDelta, "levels")],
    "The check": [(Check, "measure")],
    "Its control": [(Check, "with_controls")],
    "PSNR, SSIM and visibility": [
        (fidelity, "ssim"),
        (fidelity, "psnr"),
        (protection, "visibility"),
    ],
}


@dataclasses.dataclass
class Timed:
    form: str
    result: Protected
    seconds: Counter[str]
    host_seconds: float
    peak_gigabytes: float


def timed_photo(settings: Settings, photo: Path) -> Timed:
    shield, seconds = Shield(settings), Counter()

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            started = time.perf_counter()
            result = function(*args)
            if shield.solver.device.type != "cpu":
                torch.accelerator.synchronize()
            seconds[part] += time.perf_counter() - started
            return result

        return call

    with contextlib.ExitStack() as patches:
        for part, places in PARTS.items():
            for owner, name in places:
                wrapped = timed(part, getattr(owner, name))
                patches.enter_context(mock.patch.object(owner, name, wrapped))
        started = time.thread_time()
        result = timed("all", shield.protect)(photo)
        host = time.thread_time() - started
    seconds["Reading, writing and copying"] = seconds.pop("all") - seconds.total()
    return Timed(
        shield.form, result, seconds, host, contenders.peak_gigabytes(shield.solver.device)
    )


def show(title: str, timed: Timed, to: Path) -> None:
    to.mkdir(parents=True, exist_ok=True)
    print(f"\n{title}: {timed.seconds.total():,.1f} s, {timed.peak_gigabytes:.1f} GB")
    print(f"the host's share: {timed.host_seconds:.2f} CPU seconds")
    for name, file in {"main": timed.result, **timed.result.renditions}.items():
        file.save(to / f"{name.replace('.', '-')}{file.suffix}", allow_weak=True)
        verdict = "weak" if file.weak else "protected"
        figures = f"ratio {file.latent_ratio:.3f}, {file.psnr:.1f} dB, {file.steps} steps"
        print(f"{name}: {verdict}, {figures}")
    print("| Part | Seconds |\n|---|---|")
    for part, spent in timed.seconds.items():
        print(f"| {part} | {spent:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--preset", default="robust")
    parser.add_argument("--proposer")
    parser.add_argument("--renditions", help="also time the photo with these, as in 1200,640.webp")
    parser.add_argument("--no-paper", action="store_true", help="leave the paper's loop out")
    parser.add_argument("--to", type=Path, default=Path("build/speed"), help="for the output")
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command does; for both sides.
    settings = Settings(device=args.device, preset=args.preset, proposer=args.proposer)
    alone = contenders.alone(timed_photo, settings, args.photo)
    print(f"{torch.get_num_threads()} threads, {alone.form}")
    show("The photo", alone, args.to)
    if args.renditions:
        with_more = dataclasses.replace(settings, renditions=args.renditions)
        show("With its renditions", contenders.alone(timed_photo, with_more, args.photo), args.to)
    if not args.no_paper:
        paper = contenders.alone(contenders.paper, settings, 512)
        print(f"\nThe paper's loop: {paper.photo_seconds:,.0f} s, {paper.peak_gigabytes:.1f} GB")
        print(f"The photo is {paper.photo_seconds / alone.seconds.total():.0f} times as quick.")


if __name__ == "__main__":
    main()
