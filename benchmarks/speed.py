"""The default on one whole photo, beside the paper's 1000 steps on one 512 × 512 image.

The paper's loop is scaled from a few steps. Neither time includes loading the model.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks import contenders, operations
from dctshield import Settings, Shield, protection
from dctshield.checks import fidelity
from dctshield.photos import read_photo
from dctshield.solver import search, solver
from dctshield.solver.objectives import Objective
from dctshield.solver.priced import PricedDelta

#: Where each part's time is spent. The rest is the codec: reading, rounding and writing.
PARTS = {
    "encoder": [(Objective, "gradients")],
    "encoder and views": [(solver, "accumulate")],
    "price": [(PricedDelta, "__init__"), (PricedDelta, "begin"), (search.Search, "step")],
    "check": [(protection, n) for n in ("ratios_of", "with_noise", "visibility")]
    + [(fidelity, "ssim"), (fidelity, "psnr")],
}


def default(settings: Settings, photo: Path, to: Path) -> tuple[str, dict[str, float], float]:
    """What was made, the seconds by part, and the peak memory."""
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
        result = timed("all", shield.protect)(photo)
    to.mkdir(parents=True, exist_ok=True)
    result.save(to / f"protected{result.suffix}", allow_weak=True)
    seconds["views"] = seconds.pop("encoder and views") - seconds["encoder"]
    seconds["codec"] = seconds.pop("all") - seconds.total()
    return f"{shield.form}\n{result}", seconds, contenders.peak_gigabytes(shield.solver.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--to", type=Path, default=Path("build/speed"), help="for the output")
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command does; for both sides.
    settings = Settings(device=args.device)
    paper = contenders.alone(contenders.paper, settings, 512)
    made, seconds, peak = contenders.alone(default, settings, args.photo, args.to)
    total = sum(seconds.values())
    print(f"{torch.get_num_threads()} threads, {made}")
    print(f"the paper's loop: {paper.photo_seconds:,.0f} s, {paper.peak_gigabytes:.1f} GB")
    print(f"the default: {total:,.0f} s, {peak:.1f} GB, {paper.photo_seconds / total:.1f} times")
    flops, calls, pixels = operations.count(read_photo(args.photo.read_bytes(), settings), settings)
    print(f"{pixels / 1e6:.1f} megapixels of views in a round")
    print("| Part | Seconds | Share | TFLOP | Share | Kernels a step |\n|---|---|---|---|---|---|")
    for part, spent in seconds.items():
        work = f"{flops[part] / 1e12:.2f} | {flops[part] / flops.total():.1%}"
        kernels = calls[part] // settings.recipe.steps
        print(f"| {part} | {spent:.1f} | {spent / total:.1%} | {work} | {kernels} |")


if __name__ == "__main__":
    main()
