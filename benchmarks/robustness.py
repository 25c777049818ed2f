"""How much protection is left after an editor's resize, a crop or recompression.

"Kept" is the drop in latent norm as a share of the drop that the short rule (quality 95, ε = 1,
30 steps) reaches on the clean photo at the size that the editor sees.
"""

from __future__ import annotations

import argparse
import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from unittest import mock

import torch
from PIL import Image

from benchmarks import photos
from dctshield import Settings, Shield
from dctshield.checks.protection import Checker
from dctshield.pixels import as_pixels
from dctshield.presets import PRESETS, Recipe
from dctshield.views.draw import Views
from dctshield.views.view import shrunk

Treatment = Callable[[Image.Image], Image.Image]

YARDSTICK = Recipe(quality=95, epsilon=1, steps=30, step_size=0.6, max_ratio=1, rule="short")
FILTERS = ("LANCZOS", "BILINEAR", "BOX")


def shrink(side: int, name: str = "LANCZOS") -> Treatment:
    return lambda image: image.resize(shrunk(image.size, side), Image.Resampling[name])


def jpeg(quality: int, first: Treatment = Image.Image.copy) -> Treatment:
    return lambda image: photos.opened(photos.saved(first(image), "JPEG", quality=quality))


def crop(image: Image.Image) -> Image.Image:
    width, height = image.size
    return image.crop((width // 8, height // 8, width - width // 8, height - height // 8))


def square_off(image: Image.Image) -> Image.Image:
    return image.resize((64, 64), Image.Resampling.LANCZOS)


@dataclasses.dataclass(frozen=True)
class Case:
    """A row of the table. A photo counts with the worst of its (yardstick size, treatment)."""

    name: str
    treatments: Sequence[tuple[int, Treatment]]
    target: float | None = None


SETUPS: dict[int, tuple[tuple[int, int], list[Case]]] = {
    384: (
        (64, 128),
        [
            Case(
                "shrunk: worst of 64, 80, 128 px and three filters",
                [(side, shrink(side, name)) for side in (64, 80, 128) for name in FILTERS],
                0.65,
            ),
            Case("an eighth cropped, then 128 px", [(128, lambda i: shrink(128)(crop(i)))], 0.35),
            Case("128 px, then JPEG 75", [(128, jpeg(75, shrink(128)))], 0.50),
            Case("JPEG 75, then 128 px", [(128, lambda i: shrink(128)(jpeg(75)(i)))]),
            Case("stretched to 64 × 64", [(64, square_off)]),
        ],
    ),
    128: (
        Settings().edit_range,
        [
            Case("as written", [(128, Image.Image.copy)], 0.90),
            Case("JPEG 75", [(128, jpeg(75))], 0.65),
            Case("JPEG 65", [(128, jpeg(65))], 0.50),
        ],
    ),
}


class Meter:
    """Drops in latent norm. Yardsticks are slow, so they are kept in the file `cache`."""

    def __init__(self, shield: Shield, cache: Path) -> None:
        self._shield, self._cache = shield, cache
        self._yardsticks = json.loads(cache.read_text()) if cache.exists() else {}
        self._norms: dict[str, float] = {}

    def drop(self, clean: Image.Image, changed: Image.Image) -> float:
        return 1 - self._norm(changed) / self._norm(clean)

    def kept(self, case: Case, clean: Image.Image, changed: Image.Image) -> float:
        return min(
            self.drop(treat(clean), treat(changed)) / self.yardstick(shrink(side)(clean))
            for side, treat in case.treatments
        )

    def yardstick(self, clean: Image.Image) -> float:
        key = _digest(clean)
        if key not in self._yardsticks:
            with mock.patch.dict(PRESETS, fast=YARDSTICK):
                result = self._shield.protect(photos.saved(clean), preset="fast")
            self._yardsticks[key] = self.drop(clean, photos.opened(result.data))
            self._cache.parent.mkdir(parents=True, exist_ok=True)
            self._cache.write_text(json.dumps(self._yardsticks))
        return float(self._yardsticks[key])

    def checked_ratio(self, clean: Image.Image, changed: Image.Image) -> float:
        """The `latent_ratio` that a run would report, had it written `changed`."""
        settings = self._shield.settings
        views = Views(settings.recipe.views, clean.size, settings.edit_range, 0)
        checker = Checker(as_pixels(clean), None, views, self._shield.solver)
        return checker.latent_ratio(as_pixels(changed))

    def _norm(self, image: Image.Image) -> float:
        key = _digest(image)
        if key not in self._norms:
            pixels = torch.tensor(as_pixels(image)).permute(2, 0, 1)[None].float()
            solver = self._shield.solver
            self._norms[key] = float(solver.objectives[0].encoder(pixels.to(solver.device)).norm())
        return self._norms[key]


def _digest(image: Image.Image) -> str:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()


def run(side: int, args: argparse.Namespace) -> None:
    edit_range, cases = SETUPS[side]
    shield = Shield(Settings(edit_range=edit_range, steps=args.steps, device=args.device))
    meter = Meter(shield, args.to / "yardsticks.json")
    rows = []
    for name in args.photos:
        clean = shrink(side)(photos.load(name))
        result = shield.protect(photos.saved(clean))
        output, control = photos.opened(result.data), photos.noisy(clean, result.psnr)
        row = {"psnr": result.psnr, "ssim": result.ssim, "steps": result.steps}
        row |= {"ratio": result.latent_ratio, "control ratio": meter.checked_ratio(clean, control)}
        for case in cases:
            row[case.name] = meter.kept(case, clean, output)
            row[f"control {case.name}"] = meter.kept(case, clean, control)
        result.save(args.to / f"{Path(name).stem}-{side}.jpg", allow_weak=True)
        print(Path(name).name, json.dumps({k: round(v, 3) for k, v in row.items()}), flush=True)
        rows.append(row)
    means = {key: mean(row[key] for row in rows) for key in rows[0]}
    print(f"\n{side} px, edit range {edit_range[0]}-{edit_range[1]}, {len(rows)} photos")
    print(", ".join(f"{key} {means[key]:.3f}" for key in ("psnr", "ssim", "steps", "ratio")))
    print(f"best ratio of the control: {min(row['control ratio'] for row in rows):.3f}")
    print("| Then | Kept | Control | Target |\n|---|---|---|---|")
    for case in cases:
        target = "" if case.target is None else f"{case.target:.0%}"
        figures = f"{means[case.name]:.0%} | {means[f'control {case.name}']:.0%}"
        print(f"| {case.name} | {figures} | {target} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", default=photos.BUNDLED, help="image files")
    parser.add_argument("--side", type=int, choices=SETUPS, action="append")
    parser.add_argument("--steps", type=int, default=80, help="default: %(default)s")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--to", type=Path, default=Path("build/robustness"), help="for outputs")
    args = parser.parse_args()
    for side in args.side or SETUPS:
        run(side, args)


if __name__ == "__main__":
    main()
