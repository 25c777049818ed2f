"""How much protection a small photo keeps when it is saved again at the editor's own size.

"Kept" is the drop in latent norm as a share of the drop that the short rule (quality 95, ε = 1,
30 steps) reaches on the same photo, as written.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks import photos
from benchmarks.meter import Meter
from dctshield import Settings, Shield
from dctshield.models.families import DEFAULT_VAE

SIDE = 128
CASES = {
    "As written": lambda image: image,
    "JPEG 75": lambda image: photos.recompressed(image, "JPEG", 75),
    "JPEG 65": lambda image: photos.recompressed(image, "JPEG", 65),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", default=photos.BUNDLED, help="image files")
    parser.add_argument("--preset", default="strong", help="default: %(default)s")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    shield = Shield(Settings(preset=args.preset, device=args.device))
    yardstick = Shield(Settings(preset="fast", steps=30, device=args.device))
    meter, kept = Meter(DEFAULT_VAE, shield.solver.device), defaultdict(list)
    for name in args.photos:
        clean = photos.shrink(photos.load(name), SIDE)
        result, short = (method.protect(photos.saved(clean)) for method in (shield, yardstick))
        whole = meter.drop(clean, photos.opened(short.data))
        changed = photos.opened(result.data), photos.noisy(clean, result.psnr)
        for case, treat in CASES.items():
            kept[case].append([meter.drop(treat(clean), treat(i)) / whole for i in changed])
        print(f"{Path(name).name}: {result.psnr:.1f} dB, yardstick {whole:.3f}", flush=True)
    print("| Then | Kept | Control |\n|---|---|---|")
    for case, pairs in kept.items():
        print("| {} | {:.0%} | {:.0%} |".format(case, *map(mean, zip(*pairs, strict=True))))


if __name__ == "__main__":
    main()
