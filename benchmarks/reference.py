"""Run a baseline's 1000 steps once, and keep its ratios for `benchmarks.rivals` to compare with."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from PIL import Image

from benchmarks import photos
from benchmarks.contenders import BASELINE_STEPS
from dctshield import Settings, Shield
from dctshield.evaluation.baselines import Baseline
from dctshield.evaluation.scene import Scene, as_tensor

REFERENCE = Path(__file__).with_suffix(".json")


def paper(shield: Shield, images: list[Image.Image]) -> list[float]:
    return [result.latent_ratio for result in photos.protect_all(shield, images)]


def photoguard(shield: Shield, images: list[Image.Image]) -> list[float]:
    encoder, device = shield.solver.models.encoders[0], shield.solver.device
    attack = Baseline(
        name="photoguard", epsilon=16, steps=BASELINE_STEPS, encoder=encoder, device=device
    )

    def norm(image: Image.Image) -> float:
        return float(encoder(as_tensor(image, device)).norm())

    return [norm(attack(Scene(image), lambda *_: None)) / norm(image) for image in images]


def main() -> None:
    methods = {"paper": paper, "photoguard": photoguard}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=methods)
    parser.add_argument("--photo", choices=photos.BUNDLED, action="append", help="default: all")
    parser.add_argument("--side", type=int, default=64, help="pixels (default: %(default)s)")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    names = args.photo or photos.BUNDLED
    images = [photos.square(photos.load(name), args.side) for name in names]
    ratios = methods[args.method](Shield(Settings(preset="paper", device=args.device)), images)
    found = {name: round(ratio, 4) for name, ratio in zip(names, ratios, strict=True)}
    known = json.loads(REFERENCE.read_text()) if REFERENCE.exists() else {}
    known.setdefault(f"{args.method} {args.side}", {}).update(found)
    REFERENCE.write_text(json.dumps(known, indent=2) + "\n")
    print(found)


if __name__ == "__main__":
    main()
