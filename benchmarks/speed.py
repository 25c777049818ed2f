"""`fast` beside the paper's loop and PhotoGuard: time, memory and protection, in one run.

It needs no Beam, and with --random-weights or a cached model no network. On a GPU it also runs the
correctness checks, and exits with 1 if one fails.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from statistics import mean

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import contenders, device_checks, photos
from benchmarks.contenders import Timing, seconds_each
from benchmarks.models import save_random_vae
from benchmarks.reference import REFERENCE
from dctshield import Settings, Shield, devices
from dctshield.models.loading import LatentMean, load_vae
from dctshield.photos import read_photo
from dctshield.presets import PRESETS
from dctshield.settings import DEFAULT_VAE
from dctshield.solver.search import Round, Search

ARCHIVE_SIZE = (4032, 3024)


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


def coefficient_seconds(device: torch.device) -> tuple[float, float]:
    """A step of `robust` on a 12 MP photo without the encoder, and its views' mean pixels."""
    settings = Settings()
    data = photos.saved(photos.load(photos.BUNDLED[0]).resize(ARCHIVE_SIZE), "JPEG")
    search = Search(read_photo(data, settings), settings.recipe, settings.edit_range)
    search.begin(Round(17, 1), device)
    areas = []

    def step() -> None:
        for due in search.passes(1024):
            image, backward = search.render(due.view)
            backward(image.detach())
            areas.append(due.view.area)
        search.step()

    return seconds_each(step, 16, device), mean(areas)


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


def run(args: argparse.Namespace, vae: str) -> bool:
    device = devices.resolve_device(args.device)
    on_cpu = device.type == "cpu"
    side = args.side or (64 if on_cpu else 512)
    steps = args.steps or PRESETS["fast"].steps
    settings = Settings(preset="fast", steps=steps, vae=(vae,), device=args.device)
    timings = []
    for contender in (contenders.paper, contenders.photoguard, contenders.fast):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            timings.append(pool.submit(contender, settings, side).result())
    real = vae == DEFAULT_VAE
    known = json.loads(REFERENCE.read_text()) if real else {}
    known = {key: found for key, found in known.items() if len(found) == len(photos.BUNDLED)}
    ratios = [known.get(f"{t.name} {side}", t.ratios if real else None) for t in timings]
    peak = peak_flops(device)
    threads = f", {torch.get_num_threads()} threads" if on_cpu else ""
    print(f"{side} px on {devices.describe(device)}{threads}, peak {peak / 1e9:,.0f} GFLOP/s")
    print_table(timings, ratios, step_flops(vae, side) / peak)
    seconds, area = coefficient_seconds(device)
    encoder = timings[-1].step_seconds * area / side**2
    print(
        f"a step of robust at 12 MP: coefficients {seconds * 1000:.1f} ms, "
        f"encoder {encoder * 1000:.1f} ms (scaled by area)",
        flush=True,
    )
    if on_cpu and not args.checks:
        return True
    sides = (side // 2, side) if on_cpu else Settings().edit_range
    shield = Shield(Settings(vae=(vae,), device=args.device, edit_range=sides, steps=args.steps))
    passed = device_checks.run_checks(shield, side)
    device_checks.time_archive_photos(shield, (4 * side, 3 * side) if on_cpu else ARCHIVE_SIZE)
    if real:
        counts = [steps] if on_cpu else [10, 20, 50, 100, 200, 1000]
        device_checks.ratio_against_steps(shield, side, counts)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--side", type=int, help="pixels (default: 64 on a CPU, otherwise 512)")
    parser.add_argument("--steps", type=int, help="default: the preset's")
    parser.add_argument("--random-weights", action="store_true", help="timings only")
    parser.add_argument("--checks", action="store_true", help="run the GPU's part on a CPU too")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        passed = run(args, save_random_vae(folder) if args.random_weights else DEFAULT_VAE)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
