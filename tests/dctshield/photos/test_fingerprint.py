import pytest
from PIL import Image, ImageCms

import samples
from dctshield import Settings
from dctshield.photos.fingerprint import fingerprint_of
from dctshield.photos.formats.decoding import decode

PHOTO = samples.photo(size=(48, 32))
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def fingerprint(image=PHOTO, format="PNG", tags=(), **options):  # noqa: A002
    exif = Image.Exif()
    exif.update(dict(tags))
    return fingerprint_of(decode(samples.encoded(image, format, exif=exif, **options), Settings()))


def retouched(mode, value):
    image = PHOTO.convert(mode)
    image.putpixel((5, 5), value)
    return image


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_caption_changes_neither_digest(kind):
    assert fingerprint(format=kind, tags={0x010E: "A caption"}) == fingerprint(format=kind)


@pytest.mark.parametrize(
    "change",
    [
        {"tags": {0x0112: 6}},
        {"icc_profile": PROFILE},
        {"image": retouched("RGBA", (*PHOTO.getpixel((5, 5)), 0))},
    ],
)
def test_what_changes_the_look_leaves_the_picture_the_same(change):
    assert fingerprint(**change).picture == fingerprint().picture
    assert fingerprint(**change).rendering != fingerprint().rendering


def test_one_pixel_changes_both():
    assert not set(fingerprint(retouched("RGB", (1, 2, 3)))) & set(fingerprint())


def test_digests_that_archives_depend_on():
    assert [digest[:16] for digest in fingerprint(Image.new("RGB", (9, 8), (1, 2, 3)))] == [
        "d06b5ec4e774dd36",
        "987965d5f65f05af",
    ]
