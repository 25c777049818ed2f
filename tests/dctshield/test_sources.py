"""What `Shield.protect` takes, and the names under which its result may be saved."""

import io
import math

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

import samples
from dctshield import PhotoError, Settings, Shield
from dctshield.photos import read_photo
from dctshield.sources import bytes_of

PHOTO = samples.photo(size=(40, 24))
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/"'
    b' photoshop:Credit="The agency"/></rdf:RDF></x:xmpmeta>'
)


@pytest.fixture(scope="module")
def shield(tiny_vae):
    quick = {"preset": "fast", "steps": 2, "max_ratio": math.inf, "device": "cpu", "tuning": "off"}
    return Shield(Settings(vae=tiny_vae, **quick))


def test_every_form_of_a_photo_and_mask_gives_the_same_file(shield, tmp_path):
    mask = np.zeros((24, 40), bool)
    mask[:, :8] = True
    PHOTO.save(tmp_path / "a.png")
    data, mask_data = (tmp_path / "a.png").read_bytes(), samples.encoded(Image.fromarray(mask))
    wanted = shield.protect(data, mask_data).data
    assert wanted != shield.protect(data).data
    with open(tmp_path / "a.png", "rb") as file:
        for source, its_mask in [
            (file, io.BytesIO(mask_data)),
            (PHOTO, Image.fromarray(mask)),
            (np.asarray(PHOTO), mask),
            (tmp_path / "a.png", mask[..., None].astype(np.uint8) * 255),
        ]:
            assert shield.protect(source, its_mask).data == wanted


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_an_opened_image_is_read_as_its_file_is(mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = io.BytesIO()
    PHOTO.convert(mode).save(data, "JPEG", exif=exif)
    opened, stored = (
        read_photo(file, Settings())
        for file in (bytes_of(Image.open(data), 10**6), data.getvalue())
    )
    assert opened.size == (24, 40)
    assert np.array_equal(opened.pixels, stored.pixels)


def test_an_opened_image_keeps_its_profile_and_credits(shield):
    exif, data = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Copyright] = "All rights reserved"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    PHOTO.save(data, "JPEG", exif=exif, xmp=XMP, icc_profile=profile)
    image = Image.open(data)
    assert Image.open(io.BytesIO(bytes_of(image, 10**6))).info["icc_profile"] == profile
    written = shield.protect(image).data
    assert b"All rights reserved" in written
    assert b"The agency" in written


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((24, 40, 3)), r"not float64 of shape \(24, 40, 3\)"),
        (np.zeros((3, 24, 40), np.uint8), r"not uint8 of shape \(3, 24, 40\)"),
        (io.StringIO("text"), "opened with 'rb'"),
        (None, "not NoneType"),
    ],
)
def test_other_things_are_refused_by_name(source, message):
    with pytest.raises(TypeError, match=message):
        bytes_of(source, 10**6)


def test_a_file_over_the_limit_is_not_read_to_its_end():
    file = io.BytesIO(bytes(2**22))
    with pytest.raises(PhotoError, match="larger than max_bytes"):
        bytes_of(file, 1000)
    assert file.tell() < 2**22


def test_a_file_is_saved_only_under_its_own_formats_suffix(shield, tmp_path):
    cut_out = PHOTO.copy()
    cut_out.putalpha(Image.linear_gradient("L").resize(PHOTO.size))
    jpeg, png = shield.protect(PHOTO), shield.protect(cut_out)
    for result, name in [(png, "x.jpg"), (jpeg, "x.webp"), (jpeg, "x.PNG"), (jpeg, "x.heic")]:
        with pytest.raises(PhotoError, match=f"use {result.suffix}"):
            result.save(tmp_path / name)
    assert list(tmp_path.iterdir()) == []
    for result, name in [(png, "x.png"), (jpeg, "x.JPEG"), (jpeg, "x.jpg.part"), (jpeg, "x")]:
        result.save(tmp_path / name)
        assert (tmp_path / name).read_bytes() == result.data
