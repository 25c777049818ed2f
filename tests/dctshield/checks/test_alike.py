import pytest
from PIL import Image, ImageChops, ImageEnhance, ImageFilter, ImageOps

import samples
from dctshield import PhotoError
from dctshield.checks.fidelity import psnr
from dctshield.copies import Copy

SOURCE = samples.photo("coffee", (300, 200))


def psnr_of(copy):
    return psnr(samples.planes(copy.reference), samples.planes(copy.served))


def read(image, kind="PNG", **options):
    return Copy.read(samples.encoded(image, kind, **options), samples.encoded(SOURCE))


@pytest.mark.parametrize(
    "treat",
    [
        lambda image: image.resize((150, 100), Image.Resampling.BILINEAR),
        lambda image: image.resize((128, 128), Image.Resampling.LANCZOS),
        lambda image: ImageOps.fit(image, (100, 100), Image.Resampling.LANCZOS),
        lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
        lambda image: ImageEnhance.Contrast(image).enhance(0.7),
        lambda image: image.convert("L"),
    ],
    ids=["shrunk", "stretched", "cropped", "blurred", "faded", "grey"],
)
def test_what_was_done_to_a_copy_is_done_to_the_original(treat):
    assert psnr_of(read(treat(SOURCE))) > 36


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "AVIF"])
def test_the_original_is_compressed_about_as_hard(kind):
    def error(image):
        return sum(ImageChops.difference(image, SOURCE).convert("L").tobytes())

    copy = read(SOURCE, kind, quality=30)
    assert error(copy.reference) == pytest.approx(error(copy.served), rel=0.25)


def test_a_copy_that_is_stored_on_its_side_is_the_same_picture():
    exif = Image.Exif()
    exif[274] = 6
    assert psnr_of(read(SOURCE.transpose(Image.Transpose.ROTATE_90), exif=exif)) > 50


@pytest.mark.parametrize(
    "other",
    [samples.photo("chelsea", SOURCE.size), ImageOps.mirror(SOURCE), SOURCE.crop((0, 0, 200, 150))],
    ids=["another", "mirrored", "a corner"],
)
def test_another_picture_is_refused(other):
    with pytest.raises(PhotoError, match="another picture"):
        read(other)
