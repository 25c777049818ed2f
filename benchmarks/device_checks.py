"""What only a real accelerator can settle: correctness, the time of a step and of a 12 MP photo.

It needs no Beam, and with --random-weights no model. It exits with 1 if a check fails. On a CPU it
runs at small sizes.
"""

from __future__ import annotations

import argparse
import copy
import dataclasses
import functools
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import mean
from typing import Any

import torch
from torch.nn import functional

from benchmarks import photos
from benchmarks.contenders import seconds_each
from benchmarks.models import save_random_vae
from dctshield import Settings, Shield
from dctshield.checks.fidelity import psnr
from dctshield.devices import resolve_device
from dctshield.jpeg import codec
from dctshield.models.graphs import USES_BEFORE_CAPTURE, Graphs
from dctshield.photos import read_photo
from dctshield.picture import Picture
from dctshield.pixels import as_pixels
from dctshield.solver.loop import accumulate
from dctshield.solver.rounds import Round
from dctshield.solver.search import Search
from dctshield.tensors import to_planes
from dctshield.views.draw import Views
from dctshield.views.render import seen

Check = Callable[[Shield, int], tuple[bool, str]]


def _search(
    shield: Shield, name: str, side: int, preset: str = "fast", plain: bool = False
) -> Search:
    settings = dataclasses.replace(shield.settings, preset=preset, edit_range=(side // 2, side))
    models = _plain(shield).solver.models if plain else shield.solver.models
    photo = read_photo(photos.saved(photos.square(photos.load(name), side)), settings)
    search = Search(Picture.of(photo, models.device), settings, models.objectives(settings.recipe))
    search.begin(Round(100, settings.recipe.step_size))
    return search


@functools.cache
def _plain(shield: Shield) -> Shield:
    return Shield(dataclasses.replace(shield.settings, tuning="off"))


def _gradient(searches: list[Search]) -> torch.Tensor:
    """The first photo's, from a pass that all share."""
    accumulate([search.passes(1e12)[0] for search in searches])
    return searches[0].delta.gradients[0].flatten().clone()


def _cosine(first: torch.Tensor, second: torch.Tensor, least: float) -> tuple[bool, str]:
    cosine = float(functional.cosine_similarity(first, second, dim=0))
    return cosine >= least, f"cosine {cosine:.4f}"


def tuned_path_is_in_use(shield: Shield, side: int) -> tuple[bool, str]:
    halves = shield.solver.models.round_trips[0]
    names = [half.form.name for half in (halves.encoder, halves.decoder)]
    on_cuda = shield.solver.device.type == "cuda"
    return all("Triton" in n if on_cuda else "plain" not in n for n in names), " and ".join(names)


def codec_matches_the_cpus(shield: Shield, side: int) -> tuple[bool, str]:
    levels = codec.encode(torch.rand(2, 3, 51, 77) * 255, 95)
    found = codec.decode([plane.to(shield.solver.device) for plane in levels], 95, (77, 51))
    error = float((found.cpu() - codec.decode(levels, 95, (77, 51))).abs().max())
    return error < 0.05, f"off by at most {error:.4f} of 255"


def check_views_match_the_cpus(shield: Shield, side: int) -> tuple[bool, str]:
    planes = to_planes(as_pixels(photos.load("coffee")))
    views = Views("edits", (planes.shape[2], planes.shape[1]), (128, 256)).checks((0, 0))
    on_device = planes.to(shield.solver.device)
    least = min(psnr(seen(on_device, view).cpu(), seen(planes, view)) for view in views)
    return least > 45, f"at least {least:.0f} dB"


def gradient_matches_plain_fp32(
    shield: Shield, side: int, preset: str = "fast"
) -> tuple[bool, str]:
    searches = (_search(shield, "astronaut", side, preset, plain) for plain in (False, True))
    return _cosine(*(_gradient([search]) for search in searches), 0.95)


def round_trips_gradient_matches_plain_fp32(shield: Shield, side: int) -> tuple[bool, str]:
    return gradient_matches_plain_fp32(shield, side, "scramble")


def gradient_ignores_the_batch(shield: Shield, side: int) -> tuple[bool, str]:
    searches = [_search(shield, name, side) for name in photos.BUNDLED]
    return _cosine(_gradient(searches[:1]), _gradient(searches), 0.97)


def gradient_is_the_same_when_replayed(shield: Shield, side: int) -> tuple[bool, str]:
    """A small shape that keeps coming back is captured as a CUDA graph, in both halves."""
    searches = [_search(shield, name, side, "scramble") for name in photos.BUNDLED[:3]]
    gradients = [_gradient(searches) for _ in range(USES_BEFORE_CAPTURE + 2)]
    halves = shield.solver.models.round_trips[0]
    for graphs in (halves.encoder.form.forward, halves.decoder.form.forward):
        if not (isinstance(graphs, Graphs) and graphs.captured):
            return False, "no graph was captured"
    return _cosine(gradients[0], gradients[-1], 0.99)


def no_step_waits_for_the_device(shield: Shield, side: int) -> tuple[bool, str]:
    # The first times round compile kernels and capture graphs.
    for mode in (*["default"] * USES_BEFORE_CAPTURE, "error"):
        search = _search(shield, "coffee", side, "robust")
        torch.cuda.set_sync_debug_mode(mode)
        try:
            for _ in range(8):
                _gradient([search])
                search.step()
        except RuntimeError as error:
            return False, str(error)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return True, "8 steps of robust"


def run_checks(shield: Shield, side: int) -> bool:
    """Print each check's verdict, and return whether all passed."""
    checks: list[Check] = [
        tuned_path_is_in_use,
        codec_matches_the_cpus,
        check_views_match_the_cpus,
        gradient_matches_plain_fp32,
        round_trips_gradient_matches_plain_fp32,
        gradient_ignores_the_batch,
    ]
    if shield.solver.device.type == "cuda":
        checks += [gradient_is_the_same_when_replayed, no_step_waits_for_the_device]
    verdicts = []
    for check in checks:
        passed, detail = check(shield, side)
        print(f"{'ok' if passed else 'FAILED'}: {check.__name__.replace('_', ' ')} ({detail})")
        verdicts.append(passed)
    return all(verdicts)


def time_archive_photos(shield: Shield, size: tuple[int, int], options: dict[str, Any]) -> None:
    """Large photos under these settings, several in flight as on a worker."""
    shield = copy.copy(shield)
    shield.settings = dataclasses.replace(shield.settings, **options)
    images = [photos.load(name).resize(size) for name in photos.BUNDLED]
    files = [photos.saved(image, "JPEG", quality=92) for image in images]
    for repeats in (1,) if shield.solver.device.type == "cpu" else (1, 3):  # Graphs come first.
        started = time.perf_counter()
        results = photos.protect_files(shield, files * repeats)
        seconds = (time.perf_counter() - started) / len(results)
    steps = mean(result.steps for result in results)
    name = shield.settings.preset
    print(f"{name} at {size[0]} × {size[1]}: {seconds:.2f} s a photo, {steps:g} steps")


def time_a_step(shield: Shield, side: int) -> None:
    searches = [_search(shield, name, side) for name in photos.BUNDLED]

    def step() -> None:
        _gradient(searches)

    for _ in range(2):  # The first time round captures a graph.
        seconds = seconds_each(step, USES_BEFORE_CAPTURE, shield.solver.device) / len(searches)
    print(f"a step at {side} × {side}, four photos together: {seconds * 1000:.1f} ms each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--random-weights", action="store_true")
    args = parser.parse_args()
    small = resolve_device(args.device).type == "cpu"
    side, size = (64, (256, 192)) if small else (512, (4032, 3024))
    with tempfile.TemporaryDirectory() as folder:
        vae = (save_random_vae(folder),) if args.random_weights else ()
        started = time.perf_counter()
        shield = Shield(Settings(vae=vae, device=args.device, edit_range=(side, 2 * side)))
        print(f"ready in {time.perf_counter() - started:.0f} s, on {shield.form}")
        passed = run_checks(shield, side)
        time_a_step(shield, side)
        for options in ({}, {"steps": 32}, {"preset": "scramble", "steps": 4 if small else None}):
            time_archive_photos(shield, size, options)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
