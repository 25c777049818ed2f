"""Written WebP and AVIF files take other metadata around the same coded image."""

import io

import numpy as np
import pytest
from PIL import Image

from dctshield import PhotoError, Protected, Settings
from dctshield.photos import is_marked, read_photo, with_mark, with_metadata
from dctshield.photos.colour.profiles import ADOBE_RGB, Space, profile_of
from dctshield.photos.formats.decoding import decode
from dctshield.photos.metadata import Metadata
from dctshield.photos.writing import join, split, with_policy

DEFAULTS = Settings()
PROFILE = profile_of(Space.of(ADOBE_RGB, 2.2), grey=False)
KINDS = [("WEBP", {}), ("WEBP", {"lossless": True}), ("AVIF", {})]


@pytest.fixture(scope="module")
def photo(files, picture):
    blocks = {"iptc": [(116, "© Bo"), (25, "boat"), (25, "dawn")], "exif": {315: "Ada"}}
    xmp = files.xmp(dc_title="Harbour")
    return read_photo(files.jpeg(picture, **blocks, xmp=xmp, icc_profile=PROFILE), DEFAULTS)


@pytest.fixture(params=["RGB", "RGBA"])
def image(request, picture):
    image = picture.crop((0, 0, 61, 47)).convert(request.param)
    image.paste(0, (0, 0, 9, 9))
    return image


def marked(bare, photo, name):
    figures = {"latent_ratio": 0.5, "psnr": 31.5, "ssim": 0.875, "weak": False}
    data = with_metadata(bare, photo)
    result = Protected(data=data, format=name.lower(), width=61, height=47, **figures)
    return with_mark(result, DEFAULTS).data


@pytest.mark.parametrize(("name", "options"), KINDS)
def test_metadata_and_marker_leave_the_image_alone(files, image, photo, name, options):
    bare = files.save(image, name, xmp=files.xmp(dc_title="OLD"), **options)
    data = marked(bare, photo, name)
    opened = Image.open(io.BytesIO(data))
    assert np.array_equal(opened, Image.open(io.BytesIO(bare)))
    assert (opened.mode, opened.info["icc_profile"]) == (image.mode, PROFILE)
    assert opened.getexif()[315] == "Ada"
    assert all(text.encode() in opened.info["xmp"] for text in ("Harbour", "© Bo", "boat", "dawn"))
    assert b"OLD" not in data
    assert (is_marked(bare), is_marked(data)) == (False, True)
    assert decode(data, DEFAULTS).parts.marker == split(data).marker
    assert with_policy(data, "safe") == data

    stripped = with_policy(data, "none")
    assert is_marked(stripped)
    assert not any(text in stripped for text in (b"Ada", b"Harbour"))
    assert np.array_equal(Image.open(io.BytesIO(stripped)), opened)


@pytest.mark.parametrize(("name", "options"), KINDS)
def test_a_marker_does_not_vouch_for_another_image(files, image, photo, name, options):
    marker = split(marked(files.save(image, name, **options), photo, name)).marker
    image.putpixel((30, 30), (255, 255, 255, 7)[: len(image.mode)])
    other = split(files.save(image, name, **options))
    assert not is_marked(join(other, None, Metadata(), marker))


@pytest.mark.parametrize("mode", ["L", "LA"])
@pytest.mark.parametrize("name", ["WEBP", "AVIF"])
def test_a_grey_profile_fits_the_files_channels(files, picture, name, mode):
    grey = profile_of(Space.of(ADOBE_RGB, 1.8), grey=True)
    parts = split(files.save(picture.convert(mode), name))
    opened = Image.open(io.BytesIO(join(parts, grey, Metadata(), b"")))
    assert opened.info["icc_profile"][16:20] == (b"GRAY" if opened.mode == "L" else b"RGB ")


@pytest.mark.parametrize("name", ["WEBP", "AVIF"])
def test_a_cut_file_is_refused_and_not_marked(files, image, photo, name):
    data = marked(files.save(image, name), photo, name)
    assert not any(is_marked(data[:end]) for end in range(0, len(data), 7))
    with pytest.raises(PhotoError):
        split(data[: len(data) // 2])
