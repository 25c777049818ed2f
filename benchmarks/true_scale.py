"""One full-size photo through `robust`: protection, memory and file size, with pictures."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from benchmarks import photos
from benchmarks.contenders import peak_gigabytes
from benchmarks.models import save_random_vae
from benchmarks.robustness import Meter, jpeg, shrink
from dctshield import Settings, Shield
from dctshield.checks.fidelity import psnr
from dctshield.jpeg.tables import CPU
from dctshield.models.round_trip import RoundTrip
from dctshield.pixels import as_pixels


def sheet(panels: dict[str, Image.Image], columns: int) -> Image.Image:
    """Labelled panels of one size, in a grid."""
    width, height = next(iter(panels.values())).size
    cell = (width + 8, height + 28)
    page = Image.new("RGB", (columns * cell[0], len(panels) // columns * cell[1]), "white")
    for index, (label, panel) in enumerate(panels.items()):
        x, y = index % columns * cell[0] + 4, index // columns * cell[1]
        ImageDraw.Draw(page).text((x, y + 4), label, fill="black", font_size=15)
        page.paste(panel, (x, y + 24))
    return page


def picture(
    clean: Image.Image, output: Image.Image, control: Image.Image, side: int
) -> Image.Image:
    """Both files at screen size and at 100%, and what the VAE makes of them and of the control."""
    round_trip = RoundTrip(Settings().vae[0])
    small = [shrink(side)(image) for image in (clean, output, control)]
    seen = [round_trip(image) for image in small]
    figures = [f"{psnr(as_pixels(small[0]), as_pixels(image)):.1f} dB" for image in seen]
    print("round trip against the source: source {}, protected {}, control {}".format(*figures))
    width, height = small[0].size
    left, top = (clean.width - width) // 2, (clean.height - height) // 2
    box = (left, top, left + width, top + height)
    panels = {
        "Source": small[0],
        "Source at 100%": clean.crop(box),
        "What the VAE sees of the source": seen[0],
        "Protected": small[1],
        "Protected at 100%": output.crop(box),
        "What the VAE sees of the protected file": seen[1],
    }
    return sheet(panels, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", help=f"an image file, or one of {', '.join(photos.BUNDLED)}")
    parser.add_argument("--side", type=int, default=512, help="the editor's long side")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--distortion-price", type=float)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--to", type=Path, default=Path("build/true_scale"), help="for outputs")
    parser.add_argument(
        "--plumbing",
        metavar="PRESET",
        help="only time and memory: this preset, a tiny random VAE, the photo enlarged to 50 MP",
    )
    args = parser.parse_args()
    if args.plumbing:
        return plumbing(args)
    settings = Settings(
        edit_range=(args.side,) * 2,
        steps=args.steps,
        distortion_price=args.distortion_price,
        device=args.device,
    )
    shield, started = Shield(settings), time.perf_counter()
    result = shield.protect(
        photos.saved(photos.load(args.photo)) if args.photo in photos.BUNDLED else args.photo
    )
    print(f"{result}\n{time.perf_counter() - started:.0f} s, peak {peak_gigabytes(CPU):.1f} GB")
    args.to.mkdir(parents=True, exist_ok=True)
    result.save(args.to / "protected.jpg", allow_weak=True)
    clean, output = photos.load(args.photo), photos.opened(result.data)
    plain = photos.saved(clean, "JPEG", quality=settings.recipe.quality)
    print(f"file size: {len(result.data) / len(plain):.2f} times a plain JPEG's", flush=True)
    control, meter = photos.noisy(clean, result.psnr), Meter(shield, args.to / "unused.json")
    for name, treat in (("Lanczos", shrink(args.side)), ("JPEG 75", jpeg(75, shrink(args.side)))):
        drops = [meter.drop(treat(clean), treat(image)) for image in (output, control)]
        print("drop after {}: {:.3f}, control {:.3f}".format(name, *drops), flush=True)
    picture(clean, output, control, args.side).save(args.to / "threat-model.webp", quality=92)
    return None


def plumbing(args: argparse.Namespace) -> None:
    data = photos.saved(ImageOps.fit(photos.load(args.photo), (8160, 6144)), "JPEG", quality=92)
    with tempfile.TemporaryDirectory() as folder:
        vae = save_random_vae(folder, tiny=True)
        settings = Settings(preset=args.plumbing, vae=(vae,), steps=args.steps, device=args.device)
        shield, started = Shield(settings), time.perf_counter()
        result = shield.protect(data)
    seconds = time.perf_counter() - started
    print(f"{result.width} × {result.height}: {seconds:.0f} s, peak {peak_gigabytes(CPU):.1f} GB")


if __name__ == "__main__":
    main()
