"""What only a real accelerator can settle: correctness, a 12 MP photo, and ratio against steps."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from statistics import mean

import torch
from torch.nn import functional

from benchmarks import photos
from dctshield import Settings, Shield
from dctshield.jpeg import codec
from dctshield.models.encoder import Encoder
from dctshield.photos import read_photo
from dctshield.protection import protect_photo
from dctshield.solver.loop import accumulate
from dctshield.solver.objectives import Objective
from dctshield.solver.search import Round, Search

Check = Callable[[Shield, int], tuple[bool, str]]


def _search(shield: Shield, name: str, side: int, preset: str = "fast") -> Search:
    settings = Settings(preset=preset, edit_range=(side // 2, side))
    photo = read_photo(photos.saved(photos.square(photos.load(name), side)), settings)
    search = Search(photo, settings.recipe, settings.edit_range)
    search.begin(Round(100, settings.recipe.step_size), shield.solver.device)
    return search


def _gradient(searches: list[Search], objective: Objective) -> torch.Tensor:
    """The first photo's, from a pass that all share."""
    accumulate([search.passes(1024)[0] for search in searches], [objective])
    return searches[0].gradients[0].flatten().clone()


def _cosine(first: torch.Tensor, second: torch.Tensor, least: float) -> tuple[bool, str]:
    cosine = float(functional.cosine_similarity(first, second, dim=0))
    return cosine >= least, f"cosine {cosine:.4f}"


def tuned_path_is_in_use(shield: Shield, side: int) -> tuple[bool, str]:
    name = shield.solver.objectives[0].encoder.variant.name
    wanted = "compiled" in name if shield.solver.device.type == "cuda" else "plain" not in name
    return wanted, name


def codec_matches_the_cpus(shield: Shield, side: int) -> tuple[bool, str]:
    levels = codec.encode(torch.rand(2, 3, 51, 77) * 255, 95)
    found = codec.decode([plane.to(shield.solver.device) for plane in levels], 95, (77, 51))
    error = float((found.cpu() - codec.decode(levels, 95, (77, 51))).abs().max())
    return error < 0.05, f"off by at most {error:.4f} of 255"


def gradient_matches_plain_fp32(shield: Shield, side: int) -> tuple[bool, str]:
    plain = Objective(Encoder(shield.settings.vae[0], shield.solver.device, tune=False))
    searches = [_search(shield, "astronaut", side)]
    return _cosine(*(_gradient(searches, o) for o in (shield.solver.objectives[0], plain)), 0.95)


def gradient_ignores_the_batch(shield: Shield, side: int) -> tuple[bool, str]:
    searches = [_search(shield, name, side) for name in photos.BUNDLED]
    objective = shield.solver.objectives[0]
    return _cosine(_gradient(searches[:1], objective), _gradient(searches, objective), 0.97)


def gradient_is_the_same_when_replayed(shield: Shield, side: int) -> tuple[bool, str]:
    """A shape that keeps coming back is captured as a CUDA graph."""
    searches = [_search(shield, name, side) for name in photos.BUNDLED[:3]]
    gradients = [_gradient(searches, shield.solver.objectives[0]) for _ in range(20)]
    return _cosine(gradients[0], gradients[-1], 0.99)


def no_step_waits_for_the_device(shield: Shield, side: int) -> tuple[bool, str]:
    for mode in ("default", "error"):  # The first time round compiles and fills caches.
        search = _search(shield, "coffee", side, "robust")
        torch.cuda.set_sync_debug_mode(mode)
        try:
            for _ in range(8):
                _gradient([search], shield.solver.objectives[0])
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
        gradient_matches_plain_fp32,
        gradient_ignores_the_batch,
        gradient_is_the_same_when_replayed,
    ]
    if shield.solver.device.type == "cuda":
        checks.append(no_step_waits_for_the_device)
    verdicts = []
    for check in checks:
        passed, detail = check(shield, side)
        print(f"{'ok' if passed else 'FAILED'}: {check.__name__.replace('_', ' ')} ({detail})")
        verdicts.append(passed)
    return all(verdicts)


def time_archive_photos(shield: Shield, size: tuple[int, int]) -> None:
    """`robust` on large photos, several in flight as on a worker."""
    images = [photos.load(name).resize(size) for name in photos.BUNDLED]
    files = [photos.saved(image, "JPEG", quality=92) for image in images]
    for _ in range(2):  # The first time round compiles.
        started = time.perf_counter()
        results = photos.protect_files(shield, files, preset="robust")
        seconds = (time.perf_counter() - started) / len(files)
    steps = mean(result.steps for result in results)
    print(f"robust at {size[0]} × {size[1]}: {seconds:.2f} s a photo, {steps:g} steps")


def ratio_against_steps(shield: Shield, side: int, counts: list[int]) -> None:
    """For choosing the default step count; the last line is the paper's own rule."""
    image = photos.saved(photos.square(photos.load(photos.BUNDLED[0]), side))
    for preset, steps in (*(("fast", count) for count in counts), ("paper", counts[-1])):
        settings = dataclasses.replace(shield.settings, preset=preset, steps=steps)
        result = protect_photo(read_photo(image, settings), settings, shield.solver)
        print(f"{preset}, {steps} steps: latent_ratio {result.latent_ratio:.3f}", flush=True)
