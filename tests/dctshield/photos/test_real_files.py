"""Files from real cameras, phones, scanners and editors, where that collection is present."""

import csv
import io
import re

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps, IptcImagePlugin

import samples
from dctshield import Settings
from dctshield.photos import read_photo

FOLDER = samples.SHARED / "formats"
LISTING = FOLDER / "SOURCES.tsv"
ROWS = (
    list(csv.DictReader(LISTING.read_text().splitlines(), delimiter="\t"))
    if LISTING.exists()
    else []
)
SEVERAL_FRAMES = {"tiff-multipage-scan.tif", "webp-animated.webp"}
CREDIT = (270, 271, 272, 306, 315, 33432)


def opened(name):
    """By the usual libraries alone, upright."""
    if name.startswith("heic"):
        return pillow_heif.open_heif(FOLDER / name).to_pillow()
    with Image.open(FOLDER / name) as image:
        upright = ImageOps.exif_transpose(image)
    if upright.mode == "I;16":
        return Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    if upright.info.get("gamma") == 1:
        curve = [round(255 * (v / 255) ** (1 / 2.2)) for v in range(256)]
        return upright.convert("RGBA").point(curve * 3 + list(range(256)))
    return upright


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_a_real_file(row, publish, shown, refusal):
    name, data = row["file"], (FOLDER / row["file"]).read_bytes()
    if name in SEVERAL_FRAMES:
        assert refusal(data).kind == "multiple_frames"
        return
    photo = read_photo(data, Settings())
    published = publish(photo)
    output = Image.open(io.BytesIO(published))
    assert output.size == (int(row["upright width"]), int(row["upright height"]))
    assert (output.format == "PNG") == bool(re.search("alpha|rgba|trns", name))
    assert (output.mode == "L") == bool(re.search("grey|tiff-orientation", name))

    exif, xmp = output.getexif(), output.info.get("xmp", b"")
    assert not {274, 0x8825} & set(exif)
    assert not {37500, 0xA431, 0xA435} & set(exif.get_ifd(0x8769))
    assert not re.search(rb"GPS|Serial|Orientation", xmp)
    assert not {(2, 90), (2, 92), (2, 202)} & set(IptcImagePlugin.getiptcinfo(output) or {})
    everything = Settings(metadata="all", max_side=32)
    for file in (published, publish(read_photo(data, everything), everything)):
        assert not re.search(rb"\xff\xd8\xff[\xdb\xe0\xe1]|/9j/4|MPF\0|\0ftyp|gainmap", file[1:])

    def small(image):
        return shown(image.convert("RGBA" if image.mode != "L" else "L").reduce(4))

    if re.search("raw|hdr", name):  # No viewer's rendering is the right one, but none is flat.
        dark, bright = np.percentile(small(output), [1, 99])
        assert dark < 60
        assert bright > 200
        return
    source = opened(name)
    visible = ... if photo.alpha is None else np.asarray(output.getchannel("A").reduce(4)) > 128
    assert np.abs(small(output) - small(source))[visible].mean() < 2.5
    for tag in CREDIT:
        assert exif.get(tag) == source.getexif().get(tag, exif.get(tag))


REPORTED = samples.SHARED / "inputs"
PICTURES = (".jpg", ".png", ".tif", ".jxl", ".psd")


@pytest.mark.parametrize(
    "name", sorted(path.name for path in REPORTED.glob("*") if path.suffix in PICTURES)
)
def test_a_file_from_a_bug_report(name, publish, shown):
    photo = read_photo((REPORTED / name).read_bytes(), Settings())
    expected = shown((REPORTED / "expected.png").read_bytes())
    if re.search("grey|palette", name):
        expected = expected[..., 1:2]
    if "lab" in name:  # Its lightness is the green channel, and its a and b are 10.
        lab = [
            Image.fromarray(expected[..., 1].astype(np.uint8)),
            *[Image.new("L", (96, 64), 138)] * 2,
        ]
        expected = shown(Image.merge("LAB", lab))
    assert (photo.alpha is not None) == ("alpha" in name)
    visible = ... if photo.alpha is None else photo.alpha > 32
    assert np.abs(shown(publish(photo, name="png")) - expected)[visible].mean() < 2.5
