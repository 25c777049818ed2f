"""Shrinking, and the sizes in metadata that must follow it."""

import io
import re

import numpy as np
import pytest
from PIL import Image

from dctshield import Settings
from dctshield.photos import read_photo, shrunk
from dctshield.photos.marker import with_new_metadata
from dctshield.sources import bytes_of

DEFAULTS = Settings()
PANORAMA = {
    "CroppedAreaImageWidthPixels": 64,
    "CroppedAreaImageHeightPixels": 48,
    "CroppedAreaLeftPixels": 20,
    "CroppedAreaTopPixels": 4,
    "FullPanoWidthPixels": 128,
    "FullPanoHeightPixels": 64,
}


def test_shrinking_a_photo_gives_what_reading_it_smaller_does(files, picture):
    cut_out = picture.convert("RGBA")
    cut_out.paste(0, (0, 0, 20, 48))
    subject = Image.new("L", picture.size)
    subject.paste(255, (41, 0, 42, 48))
    data, mask = files.save(cut_out, "PNG", dpi=(300, 300)), files.save(subject, "PNG")
    whole = read_photo(data, DEFAULTS, mask)
    before = whole.pixels.copy()
    small, direct = shrunk(whole, 16), read_photo(data, Settings(max_side=16), mask)
    for name in ("pixels", "alpha", "mask"):
        assert np.array_equal(getattr(small, name), getattr(direct, name))
    assert (small.size, small.mask.sum(), small.metadata) == ((16, 12), 12, direct.metadata)
    assert np.array_equal(whole.pixels, before)
    assert shrunk(whole, 65).pixels is whole.pixels


def test_a_shrunk_copy_of_a_protected_file_is_not_protected(files, picture, publish):
    photo = read_photo(publish(read_photo(files.jpeg(picture), DEFAULTS)), DEFAULTS)
    assert photo.earlier
    assert shrunk(photo, 32).earlier is shrunk(photo, 64).earlier is None


def panorama_in(data):
    return dict(
        re.findall(r"<GPano:(\w+)>([^<]*)", Image.open(io.BytesIO(data)).info["xmp"].decode())
    )


@pytest.mark.parametrize("stale", [1, 10], ids=["true", "of a larger original"])
@pytest.mark.parametrize("side", [64, 16])
@pytest.mark.parametrize("policy", ["safe", "all"])
def test_a_panorama_keeps_its_projection_and_fits_the_output(
    files, picture, publish, policy, side, stale
):
    sizes = {f"GPano_{name}": value * stale for name, value in PANORAMA.items()}
    data = files.jpeg(picture, xmp=files.xmp(GPano_ProjectionType="equirectangular", **sizes))
    settings = Settings(metadata=policy, max_side=side)
    expected = {name: str(value * side // 64) for name, value in PANORAMA.items()}
    found = panorama_in(publish(read_photo(data, settings), settings))
    assert found == {"ProjectionType": "equirectangular", **expected}


@pytest.mark.parametrize(("height", "fitted"), [("32", "16"), ("0", "0"), ("tall", "tall")])
def test_a_panorama_of_another_shape_is_not_stretched(files, picture, publish, height, fitted):
    xmp = files.xmp(GPano_CroppedAreaImageWidthPixels=64, GPano_CroppedAreaImageHeightPixels=height)
    output = publish(read_photo(files.jpeg(picture, xmp=xmp), Settings(max_side=32)))
    assert panorama_in(output)["CroppedAreaImageHeightPixels"] == fitted


def resolutions(data):
    """In the header and in EXIF, as Pillow reads them."""
    image = Image.open(io.BytesIO(data))
    header = image.info.get("dpi") if image.info.get("jfif_unit", 1) else None
    tagged = tuple(float(image.getexif()[tag]) for tag in (282, 283) if tag in image.getexif())
    return header and tuple(map(round, header)), tagged


@pytest.mark.parametrize("output", ["jpeg", "png"])
@pytest.mark.parametrize("name", ["JPEG", "PNG", "TIFF", "BMP", "a PIL image"])
def test_the_print_size_stays(files, picture, publish, name, output):
    data = files.save(picture, name if name.isupper() else "JPEG", dpi=(300, 300))
    if not name.isupper():
        data = bytes_of(Image.open(io.BytesIO(data)), 2**20)
    for side, dpi in {64: 300, 20: 93.75}.items():
        photo = read_photo(data, Settings(max_side=side))
        published = publish(photo, name=output)
        assert resolutions(published) == ((round(dpi),) * 2, (dpi, dpi))
        assert with_new_metadata(published, photo) == published


@pytest.mark.parametrize(
    ("header", "tags", "expected"),
    [
        ((72, 72), {282: 350, 283: 350}, (350, 350)),
        ((300, 300), {282: 72, 283: 72}, (300, 300)),
        ((0, 0), {282: 100, 283: 100, 296: 3}, (254, 254)),
        ((200, 100), {274: 6}, (100, 200)),
        ((0, 0), {282: 1, 283: 1, 296: 1}, None),
        ((0, 0), {282: 0, 283: 0}, None),
    ],
)
def test_the_resolution_that_somebody_chose_wins(files, picture, publish, header, tags, expected):
    photo = read_photo(files.jpeg(picture, exif=tags, dpi=header), DEFAULTS)
    assert resolutions(publish(photo)) == (expected, expected or ())


@pytest.mark.parametrize("policy", ["credit", "none"])
def test_the_strict_policies_keep_no_print_size(files, picture, publish, policy):
    published = publish(read_photo(files.jpeg(picture, dpi=(300, 300)), DEFAULTS))
    assert resolutions(read_photo(published, Settings(metadata=policy)).earlier.data) == (None, ())
