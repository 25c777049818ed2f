"""`fast` beside the paper's loop and PhotoGuard: time, memory and protection, in one run."""

from __future__ import annotations

import argparse
import json
from statistics import mean

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import contenders, photos
from benchmarks.contenders import Timing, seconds_each
from benchmarks.reference import REFERENCE
from dctshield import Settings, devices
from dctshield.models.families import DEFAULT_VAE
from dctshield.models.latents import LatentMean
from dctshield.models.loading import load_vae
from dctshield.presets import PRESETS


def step_flops(vae: str, side: int) -> int:
    """Of a pass and its input gradient, with convolutions counted as if computed directly."""
    model = LatentMean(load_vae(vae)).to("meta")
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, side, side, device="meta", requires_grad=True)).sum().backward()
    return counter.get_total_flops()


def peak_flops(device: torch.device) -> float:
    """The best rate of a large matrix product: fp32 on a CPU, 16 bits elsewhere."""
    side, dtype = (1536, torch.float32) if device.type == "cpu" else (8192, torch.float16)
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(seconds_each(lambda: matrix @ matrix, 3, device) for _ in range(3))


def print_table(timings: list[Timing], ratios: list[dict[str, float] | None], work: float) -> None:
    """`work` is the seconds that a step would take at the matrix-multiply peak."""
    print("| Method | ms a step | s a photo | Peak GB | Of peak FLOP/s | Drop | Of the paper's |")
    print("|---|---|---|---|---|---|---|")
    drops = [None if found is None else 1 - mean(found.values()) for found in ratios]
    for timing, drop in zip(timings, drops, strict=True):
        cells = [
            timing.name,
            f"{timing.step_seconds * 1000:.1f}",
            f"{timing.photo_seconds:.1f}",
            f"{timing.peak_gigabytes:.1f}",
            f"{work / timing.step_seconds:.0%}",
            "not measured" if drop is None else f"{drop:.3f}",
            f"{drop / drops[0]:.1%}" if drop and drops[0] else "not measured",
        ]
        print("|", " | ".join(cells), "|")
    paper, _, ours = timings
    photo, step = paper.photo_seconds / ours.photo_seconds, paper.step_seconds / ours.step_seconds
    print(f"fast against the paper's loop: {photo:.1f} times for a photo, {step:.2f} for a step")
    if ratios[0] and ratios[2]:
        shares = (f"{name} {(1 - r) / (1 - ratios[0][name]):.1%}" for name, r in ratios[2].items())
        print("share of the paper's drop:", ", ".join(shares))


def run(args: argparse.Namespace) -> None:
    device = devices.resolve_device(args.device)
    on_cpu = device.type == "cpu"
    side = args.side or (64 if on_cpu else 512)
    steps = args.steps or PRESETS["fast"].steps
    settings = Settings(preset="fast", steps=steps, device=args.device)
    timings = []
    for contender in (contenders.paper, contenders.photoguard, contenders.fast):
        timings.append(contenders.alone(contender, settings, side))
    known = json.loads(REFERENCE.read_text())
    known = {key: found for key, found in known.items() if len(found) == len(photos.BUNDLED)}
    ratios = [known.get(f"{t.name} {side}", t.ratios) for t in timings]
    peak = peak_flops(device)
    threads = f", {torch.get_num_threads()} threads" if on_cpu else ""
    print(f"{side} px on {devices.describe(device)}{threads}, peak {peak / 1e9:,.0f} GFLOP/s")
    print_table(timings, ratios, step_flops(DEFAULT_VAE, side) / peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--side", type=int, help="pixels (default: 64 on a CPU, otherwise 512)")
    parser.add_argument("--steps", type=int, help="default: the preset's")
    run(parser.parse_args())


if __name__ == "__main__":
    main()
