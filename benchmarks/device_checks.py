"""What only a real accelerator can settle: correctness, the time of a step and of a 12 MP photo.

It needs no Beam, and with --random-weights no model. It exits with 1 if a check fails. On a CPU it
runs at small sizes.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import mean

import torch
from torch.nn import functional

from benchmarks import photos
from benchmarks.contenders import seconds_each
from benchmarks.models import save_random_vae
from dctshield import Settings, Shield
from dctshield.devices import resolve_device
from dctshield.jpeg import codec
from dctshield.models.graphs import USES_BEFORE_CAPTURE, Graphs
from dctshield.models.vae import Encoder
from dctshield.photos import read_photo
from dctshield.solver.delta import Round
from dctshield.solver.loop import accumulate
from dctshield.solver.objectives import Objective
from dctshield.solver.search import Search

Check = Callable[[Shield, int], tuple[bool, str]]


def _search(shield: Shield, name: str, side: int, preset: str = "fast") -> Search:
    settings = Settings(preset=preset, edit_range=(side // 2, side))
    photo = read_photo(photos.saved(photos.square(photos.load(name), side)), settings)
    search = Search(photo, settings)
    search.begin(Round(100, settings.recipe.step_size), shield.solver.device)
    return search


def _gradient(searches: list[Search], objective: Objective) -> torch.Tensor:
    """The first photo's, from a pass that all share."""
    accumulate([search.passes(1024)[0] for search in searches], [objective])
    return searches[0].delta.gradients[0].flatten().clone()


def _cosine(first: torch.Tensor, second: torch.Tensor, least: float) -> tuple[bool, str]:
    cosine = float(functional.cosine_similarity(first, second, dim=0))
    return cosine >= least, f"cosine {cosine:.4f}"


def tuned_path_is_in_use(shield: Shield, side: int) -> tuple[bool, str]:
    name = shield.solver.objectives[0].encoder.form.name
    wanted = "compiled" in name if shield.solver.device.type == "cuda" else "plain" not in name
    return wanted, name


def codec_matches_the_cpus(shield: Shield, side: int) -> tuple[bool, str]:
    levels = codec.encode(torch.rand(2, 3, 51, 77) * 255, 95)
    found = codec.decode([plane.to(shield.solver.device) for plane in levels], 95, (77, 51))
    error = float((found.cpu() - codec.decode(levels, 95, (77, 51))).abs().max())
    return error < 0.05, f"off by at most {error:.4f} of 255"


def gradient_matches_plain_fp32(shield: Shield, side: int) -> tuple[bool, str]:
    plain = Objective(Encoder(shield.settings.families[0], shield.solver.device, tune=False))
    searches = [_search(shield, "astronaut", side)]
    return _cosine(*(_gradient(searches, o) for o in (shield.solver.objectives[0], plain)), 0.95)


def gradient_ignores_the_batch(shield: Shield, side: int) -> tuple[bool, str]:
    searches = [_search(shield, name, side) for name in photos.BUNDLED]
    objective = shield.solver.objectives[0]
    return _cosine(_gradient(searches[:1], objective), _gradient(searches, objective), 0.97)


def gradient_is_the_same_when_replayed(shield: Shield, side: int) -> tuple[bool, str]:
    """A shape that keeps coming back is captured as a CUDA graph."""
    searches = [_search(shield, name, side) for name in photos.BUNDLED[:3]]
    objective = shield.solver.objectives[0]
    gradients = [_gradient(searches, objective) for _ in range(USES_BEFORE_CAPTURE + 2)]
    graphs = objective.encoder.form.forward
    if not (isinstance(graphs, Graphs) and (len(searches), 3, side, side) in graphs.captured):
        return False, "no graph was captured"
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
    ]
    if shield.solver.device.type == "cuda":
        checks += [gradient_is_the_same_when_replayed, no_step_waits_for_the_device]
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


def time_a_step(shield: Shield, side: int) -> None:
    searches = [_search(shield, name, side) for name in photos.BUNDLED]

    def step() -> None:
        _gradient(searches, shield.solver.objectives[0])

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
        shield = Shield(Settings(vae=vae, device=args.device, edit_range=(side, 2 * side)))
    passed = run_checks(shield, side)
    time_a_step(shield, side)
    time_archive_photos(shield, size)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
