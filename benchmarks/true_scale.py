"""What a preset's files look like and what they hold through, beside noise of the same PSNR.

512 px cuts of 2048 px photos with `--edit-range 128-256` are the default range at true scale, for a
sixteenth of the work. Visibility is judged by Butteraugli, from libjxl's `butteraugli_main`.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean

from PIL import Image

from benchmarks import photos
from benchmarks.meter import Meter
from benchmarks.photos import recompressed, shrink
from dctshield import Settings, Shield
from dctshield.models.families import Family
from dctshield.photos import read_photo
from dctshield.pixels import as_pixels
from dctshield.protection import checkers_of, ratios_of
from dctshield.views.draw import Views

#: Gives the views of a photo over which a row of the table is a mean.
Treatment = Callable[[Image.Image], list[Image.Image]]
#: Of each side: 25 px of 512.
CROP = 25 / 512


def treatments(size: tuple[int, int], low: int, high: int) -> dict[str, Treatment]:
    if max(size) <= low:
        return {
            "As written": lambda i: [i],
            "JPEG 75": lambda i: [recompressed(i, "JPEG", 75)],
        }

    def served(kind: str, quality: int) -> Treatment:
        return lambda i: [shrink(recompressed(shrink(i, high), kind, quality), low)]

    sides = [low, low * 19 // 16, low * 3 // 2]
    return {
        "Shrunk to {}, {} and {} px".format(*sides): lambda i: [shrink(i, s) for s in sides],
        f"Shrunk to {high} px": lambda i: [shrink(i, high)],
        f"Served at {high} px as JPEG 75, then {low} px": served("JPEG", 75),
        "The same as WebP 75": served("WEBP", 75),
        "The same as AVIF 60": served("AVIF", 60),
        f"{CROP:.0%} cropped from each side, then {low} px": lambda i: [shrink(cropped(i), low)],
        f"Shrunk to {low} px, then JPEG 75": lambda i: [recompressed(shrink(i, low), "JPEG", 75)],
        f"Cut-outs of {low} px, not shrunk": lambda i: cut_outs(i, low),
        f"Shrunk to {low // 2} px": lambda i: [shrink(i, low // 2)],
    }


def cropped(image: Image.Image) -> Image.Image:
    x, y = (round(side * CROP) for side in image.size)
    return image.crop((x, y, image.width - x, image.height - y))


def cut_outs(image: Image.Image, side: int) -> list[Image.Image]:
    """Three squares along the diagonal, off the block grid."""
    side = min(side, *image.size) // 8 * 8
    corners = [[round((extent - side) * at) for extent in image.size] for at in (0.2, 0.51, 0.8)]
    return [image.crop((x, y, x + side, y + side)) for x, y in corners]


def butteraugli(clean: Image.Image, changed: Image.Image) -> float:
    """Its 3-norm, at 100%."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}.png" for name in ("clean", "changed")]
        for image, path in zip((clean, changed), paths, strict=True):
            image.save(path, compress_level=1, icc_profile=None)
        printed = subprocess.check_output(
            ["butteraugli_main", *paths], text=True, stderr=subprocess.DEVNULL
        )
    return float(printed.partition("3-norm:")[2].split()[0])


def control_passes(shield: Shield, clean: Image.Image, control: Image.Image, psnr: float) -> bool:
    """Whether the check would publish the control. Its own control is other noise."""
    photo = read_photo(photos.saved(clean), shield.settings)
    checkers = checkers_of(photo, shield.settings, shield.solver)
    other = as_pixels(photos.noisy(clean, psnr, seed=1))
    return not shield.settings.is_weak(*ratios_of(checkers, as_pixels(control), other), psnr)


def run(args: argparse.Namespace) -> None:
    options = ("preset", "against", "edit_range", "distortion_price", "steps", "device")
    shield = Shield(Settings(**{n: getattr(args, n) for n in options if getattr(args, n)}))
    families = shield.settings.families
    meters = {family.name: Meter(family.model, shield.solver.device) for family in families}
    figures, drops = defaultdict(list), defaultdict(list)

    def checked(meter: Meter, family: Family, clean: Image.Image, output: Image.Image) -> float:
        """The ratio in the check's views, measured apart from the product."""
        views = Views(shield.settings.recipe.views, clean.size, family.edit_range)
        checks = views.checks((clean.width / 2, clean.height / 2))
        return 1 - min(meter.drop(view.apply(clean), view.apply(output)) for view in checks)

    args.to.mkdir(parents=True, exist_ok=True)
    for name in args.photos:
        clean = photos.load(name)
        clean = shrink(clean, args.shrink) if args.shrink else clean
        result = shield.protect(photos.saved(clean))
        result.save(args.to / f"{Path(name).stem}.jpg", allow_weak=True)
        output, control = photos.opened(result.data), photos.noisy(clean, result.psnr)
        found = {
            "Butteraugli": butteraugli(clean, output),
            "PSNR": result.psnr,
            "visibility": result.visibility or 0,
            "size against a plain JPEG": len(result.data)
            / len(photos.saved(clean, "JPEG", quality=shield.settings.recipe.quality)),
            "steps": result.steps,
            **{f"ratio {name}": ratio for name, ratio in result.latent_ratios.items()},
            "ratios off by": max(
                abs(result.latent_ratios[f.name] - checked(meters[f.name], f, clean, output))
                for f in families
            ),
            "protected": not result.weak,
            "control protected": control_passes(shield, clean, control, result.psnr),
        }
        print(Path(name).name, ", ".join(f"{k} {v:.3g}" for k, v in found.items()), flush=True)
        for key, value in found.items():
            figures[key].append(value)
        for family in families:
            for label, treat in treatments(clean.size, *family.edit_range).items():
                for views in zip(treat(clean), treat(output), treat(control), strict=True):
                    pair = [meters[family.name].drop(views[0], view) for view in views[1:]]
                    drops[family.name, label].append(pair)
    print("\n| Figure | Mean | Least | Most |\n|---|---|---|---|")
    for key, values in figures.items():
        print(f"| {key} | {mean(values):.3f} | {min(values):.3f} | {max(values):.3f} |")
    print("\n| Encoder | Then | Drop | Control |\n|---|---|---|---|")
    for (name, label), pairs in drops.items():
        ours, noise = map(mean, zip(*pairs, strict=True))
        print(f"| {name} | {label} | {ours:.3f} | {noise:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", help=f"image files, or {', '.join(photos.BUNDLED)}")
    parser.add_argument("--shrink", type=int, help="shrink each photo to this long side first")
    for option in ("--preset", "--against", "--edit-range", "--device"):
        parser.add_argument(option)
    parser.add_argument("--distortion-price", type=float)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--to", type=Path, default=Path("build/true_scale"), help="for outputs")
    run(parser.parse_args())


if __name__ == "__main__":
    main()
