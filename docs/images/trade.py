"""Make the README's picture: python docs/images/trade.py SOURCE ROBUST SCRAMBLE.

The last two are the files that `dctshield protect` wrote for SOURCE under those presets. The rows
show each file as an editor takes it, its round trip, and a cut at 100%.
"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw

from dctshield.models.families import DEFAULT_RANGE, DEFAULT_VAE
from dctshield.models.round_trip import RoundTrip
from dctshield.views.view import shrunk

NAMES = ("source", "robust", "scramble")
#: The centre of the cut, as shares of the width and the height.
CENTRE = (0.62, 0.28)
LABEL, GAP = 32, 6


def main(paths: list[str]) -> None:
    files = [Image.open(path).convert("RGB") for path in paths]
    width, height = shrunk(files[0].size, DEFAULT_RANGE[0])
    x, y = (round(share * side) for share, side in zip(CENTRE, files[0].size, strict=True))
    box = (x - width // 2, y - height // 2, x + width // 2, y + height // 2)
    round_trip = RoundTrip(DEFAULT_VAE)
    sheet = Image.new("RGB", (3 * (width + GAP) - GAP, 3 * (height + LABEL)), "white")
    for column, (name, file) in enumerate(zip(NAMES, files, strict=True)):
        taken = file.resize((width, height), Image.Resampling.LANCZOS)
        panels = {
            "as an editor takes it": taken,
            "as the editor's VAE gives it back": round_trip(taken),
            "the file at 100%": file.crop(box),
        }
        for row, (label, panel) in enumerate(panels.items()):
            left, top = column * (width + GAP), row * (height + LABEL)
            ImageDraw.Draw(sheet).text(
                (left + 2, top + 5), f"{name}: {label}", "black", font_size=20
            )
            sheet.paste(panel, (left, top + LABEL))
    sheet.save(Path(__file__).with_suffix(".webp"), lossless=True)


if __name__ == "__main__":
    main(sys.argv[1:])
