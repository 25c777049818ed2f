"""Make the README's picture: python docs/images/trade.py. It needs the `demo` extra.

The 512 px portrait stands for a cut of a 2048 px photo, so the edit range is a quarter of the
default. The top row is at 100%. Below is the same part of the VAE's round trip at the range's top.
"""

import io
from pathlib import Path

from PIL import Image, ImageDraw
from skimage import data

from dctshield import Settings, Shield
from dctshield.models.families import DEFAULT_VAE
from dctshield.models.round_trip import RoundTrip

BOX = (86, 0, 366, 260)
LABEL = 24


def main() -> None:
    source, shield = Image.fromarray(data.astronaut()), Shield(Settings(edit_range="128-256"))
    files = {"source": source}
    for preset in ("robust", "strong"):
        result = shield.protect(source, preset=preset)
        print(preset, result)
        files[preset] = Image.open(io.BytesIO(result.data))
    round_trip = RoundTrip(DEFAULT_VAE)
    width, height = BOX[2] - BOX[0] + 4, BOX[3] - BOX[1] + LABEL
    sheet = Image.new("RGB", (3 * width - 4, 2 * height), "white")
    for column, (name, image) in enumerate(files.items()):
        seen = round_trip(image.resize((256, 256), Image.Resampling.LANCZOS))
        seen = seen.resize(image.size, Image.Resampling.LANCZOS)
        panels = {f"{name}, at 100%": image, f"{name}, as the editor's VAE sees it": seen}
        for row, (label, panel) in enumerate(panels.items()):
            x, y = column * width, row * height
            ImageDraw.Draw(sheet).text((x + 2, y + 4), label, fill="black", font_size=14)
            sheet.paste(panel.crop(BOX), (x, y + LABEL))
    sheet.save(Path(__file__).with_suffix(".webp"), lossless=True)


if __name__ == "__main__":
    main()
