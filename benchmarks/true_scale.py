"""What a preset's files look like and what they hold through, beside noise of the same PSNR.

512 px cuts of 2048 px photos with `--edit-range 128-256` are the default range at true scale, for a
sixteenth of the work. Visibility is judged by Butteraugli, from libjxl's `butteraugli_main`.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean

from PIL import Image

from benchmarks import photos
from benchmarks.meter import Meter
from benchmarks.photos import recompressed, shrink, viewed
from dctshield import Protected, Settings, Shield
from dctshield.checks.measuring import Check
from dctshield.photos import Photo
from dctshield.picture import Picture
from dctshield.pixels import as_pixels
from dctshield.tensors import to_planes
from dctshield.views.draw import Views
from dctshield.views.view import enlarged

#: Gives the views of a photo over which a row of the table is a mean.
Treatment = Callable[[Image.Image], list[Image.Image]]
#: What a crop takes from each side.
CROP = 0.04
#: `brief` is the range's ends and a site's JPEG. `usual` adds two crops and a size in between.
VIEWS = ("brief", "usual", "all")
#: Another decoder for the default encoder. No search has it in its loss.
JUDGES = {"sd15": "stabilityai/sd-vae-ft-ema"}
SETTINGS = dict.fromkeys(("preset", "against", "edit_range", "proposer", "format", "device"), str)
SETTINGS |= {"distortion_price": float, "steps": int}


def treatments(size: tuple[int, int], low: int, high: int, views: str) -> dict[str, Treatment]:
    """What may happen to a photo of `size` before it is encoded. `views` is one of `VIEWS`."""
    if max(size) <= low:
        own: dict[str, Treatment] = {"As written": lambda i: [cut_to_cells(i)]}
        if max(size) < low:
            larger = enlarged(size, low)
            own[f"Enlarged to {low} px"] = lambda i: [i.resize(larger, Image.Resampling.LANCZOS)]
        if views != "brief":
            own["JPEG 75"] = lambda i: [cut_to_cells(recompressed(i, "JPEG", 75))]
        return own

    def served(kind: str, quality: int) -> Treatment:
        return lambda i: [shrink(recompressed(shrink(i, high), kind, quality), low)]

    found: dict[str, Treatment] = {
        f"Shrunk to {low} px": lambda i: [shrink(i, low)],
        f"Shrunk to {high} px": lambda i: [shrink(i, high)],
        f"Served at {high} px as JPEG 75, then {low} px": served("JPEG", 75),
    }
    if views == "brief":
        return found
    found |= {
        f"Cropped by {2 * CROP:.0%}, then {low} px": lambda i: [shrink(cropped(i), low)],
        f"The same crop off centre, then {low} px": lambda i: [shrink(cropped(i, 0.25), low)],
        f"Shrunk to {low * 3 // 2} px": lambda i: [shrink(i, low * 3 // 2)],
    }
    if views == "usual":
        return found
    return found | {
        f"Served at {high} px as WebP 75, then {low} px": served("WEBP", 75),
        f"Served at {high} px as AVIF 60, then {low} px": served("AVIF", 60),
        f"Shrunk to {low * 19 // 16} px": lambda i: [shrink(i, low * 19 // 16)],
        f"Shrunk to {low} px, then JPEG 75": lambda i: [recompressed(shrink(i, low), "JPEG", 75)],
        f"Cut-outs of {low} px, not shrunk": lambda i: cut_outs(i, low),
        f"Shrunk to {low // 2} px": lambda i: [shrink(i, low // 2)],
    }


def cut_to_cells(image: Image.Image) -> Image.Image:
    return image.crop((0, 0, image.width // 8 * 8, image.height // 8 * 8))


def cropped(image: Image.Image, before: float = 0.5) -> Image.Image:
    """`before` is the share of the crop that is taken from the left and from the top."""
    x, y = (2 * round(side * CROP) for side in image.size)
    left, top = round(x * before), round(y * before)
    return image.crop((left, top, left + image.width - x, top + image.height - y))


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
    solver = shield.solver
    check = Check(
        Picture.of(Photo(pixels=as_pixels(clean)), solver.device), shield.settings, solver
    )
    measured = check.measure(to_planes(as_pixels(control), solver.device))
    weak = shield.settings.misses
    return not (weak(measured, psnr) or weak(check.with_controls(measured, psnr), psnr))


def checked(meter: Meter, views: Views, clean: Image.Image, output: Image.Image) -> float:
    """The ratio in the check's views, measured apart from the product."""
    checks = views.checks((clean.width / 2, clean.height / 2))
    return 1 - min(meter.drop(viewed(clean, view), viewed(output, view)) for view in checks)


def figures_of(
    shield: Shield, clean: Image.Image, result: Protected, control: Image.Image
) -> dict[str, float]:
    """What the file looks like, and what the product says of it."""
    plain = photos.saved(clean, "JPEG", quality=shield.settings.recipe.quality)
    found = {
        "Butteraugli": butteraugli(clean, photos.opened(result.data)),
        "PSNR": result.psnr,
        "visibility": result.visibility or 0,
        "size against a plain JPEG": len(result.data) / len(plain),
        "steps": result.steps,
        **{f"ratio {name}": ratio for name, ratio in result.latent_ratios.items()},
        "protected": not result.weak,
        "control protected": control_passes(shield, clean, control, result.psnr),
    }
    if result.likeness is not None and result.source_likeness:
        found["share of the source's likeness"] = result.likeness / result.source_likeness
    return found


def run(args: argparse.Namespace) -> None:
    given = {name: getattr(args, name) for name in SETTINGS if getattr(args, name) is not None}
    shield = Shield(Settings(**given))
    families, recipe = shield.settings.families, shield.settings.recipe
    meters = {f.name: Meter(f.model, shield.solver.device, JUDGES.get(f.name)) for f in families}
    measures = {"Drop": Meter.drop}
    if args.round_trip or recipe.is_round_trip:
        measures |= {"Likeness lost": Meter.likeness_lost, "DINOv2 lost": Meter.dino_lost}
    figures, rows = defaultdict(list), defaultdict(list)
    args.to.mkdir(parents=True, exist_ok=True)
    for name in args.photos:
        clean = photos.load(name)
        clean = shrink(clean, args.shrink) if args.shrink else clean
        result = shield.protect(photos.saved(clean))
        result.save(args.to / f"{Path(name).stem}{result.suffix}", allow_weak=True)
        output, control = photos.opened(result.data), photos.noisy(clean, result.psnr, seed=1)
        found = figures_of(shield, clean, result, control)
        for family in families:
            meter = meters[family.name]
            if args.views == "all":
                ratio = checked(
                    meter, Views(recipe.views, clean.size, family.edit_range), clean, output
                )
                found[f"ratio {family.name} off by"] = abs(
                    result.latent_ratios[family.name] - ratio
                )
            for label, treat in treatments(clean.size, *family.edit_range, args.views).items():
                for source, *others in zip(
                    treat(clean), treat(output), treat(control), strict=True
                ):
                    row = [m(meter, source, other) for m in measures.values() for other in others]
                    rows[family.name, label].append(row)
        print(Path(name).name, ", ".join(f"{k} {v:.3g}" for k, v in found.items()), flush=True)
        for key, value in found.items():
            figures[key].append(value)
    print("\n| Figure | Mean | Least | Most |\n|---|---|---|---|")
    for key, values in figures.items():
        print(f"| {key} | {mean(values):.3f} | {min(values):.3f} | {max(values):.3f} |")
    titles = ["Encoder", "Then", *(t for title in measures for t in (title, "Control"))]
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for key, values in rows.items():
        means = (f"{mean(column):.3f}" for column in zip(*values, strict=True))
        print(f"| {' | '.join((*key, *means))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", help=f"image files, or {', '.join(photos.BUNDLED)}")
    parser.add_argument("--shrink", type=int, help="shrink each photo to this long side first")
    for name, kind in SETTINGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind)
    parser.add_argument("--round-trip", action="store_true", help="measure it under any preset")
    parser.add_argument("--views", choices=VIEWS, default="all", help="how many to measure")
    parser.add_argument("--to", type=Path, default=Path("build/true_scale"), help="for outputs")
    args = parser.parse_args()
    if not shutil.which("butteraugli_main"):
        parser.error("butteraugli_main is missing. Debian has it in libjxl-devtools.")
    run(args)


if __name__ == "__main__":
    main()
