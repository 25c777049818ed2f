"""A picture is whole when all its rows are there, whatever follows them."""

import numpy as np
import pytest
from PIL import Image

from dctshield import Settings
from dctshield.photos import is_marked, read_photo

DEFAULTS = Settings()
KINDS = {
    "baseline": ("JPEG", {}),
    "restarts": ("JPEG", {"restart_marker_blocks": 2}),
    "progressive": ("JPEG", {"progressive": True}),
    "progressive restarts": ("JPEG", {"progressive": True, "restart_marker_blocks": 2}),
    "png": ("PNG", {}),
}
END_BYTES = {"JPEG": 2, "PNG": 12}


@pytest.fixture(scope="module")
def grainy():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))


@pytest.mark.parametrize("kind", KINDS)
def test_all_the_rows_are_enough(files, grainy, picture, kind):
    name, options = KINDS[kind]
    data = files.save(grainy, name, **options)
    expected = read_photo(data, DEFAULTS).pixels
    dice = np.random.default_rng(1)
    trailers = [b"", b"\xff", bytes(999), files.save(picture, "JPEG"), b"\0\0\1\nSEFT"]
    for trailer in trailers + [dice.bytes(3000) for _ in range(20)]:
        photo = read_photo(data[: -END_BYTES[name]] + trailer, DEFAULTS)
        assert np.array_equal(photo.pixels, expected)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_scan_may_end_in_a_zero(files, progressive):
    dice = np.random.default_rng(0)
    pictures = (Image.fromarray(dice.integers(0, 256, (8, 8), np.uint8)) for _ in range(5000))
    saved = (files.save(image, "JPEG", progressive=progressive) for image in pictures)
    data = next(data for data in saved if data[-3] == 0)
    assert np.array_equal(*(read_photo(file, DEFAULTS).pixels for file in (data, data[:-2])))


@pytest.mark.parametrize("tail", [b"", bytes(5000)], ids=["cut", "zeros"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_lacks_any_still_fails(files, grainy, refusal, kind, tail):
    name, options = KINDS[kind]
    data = files.save(grainy, name, **options)
    last = len(data) - (200 if tail else 20)  # A few zeros are a sound end for the last blocks.
    kinds = {refusal(data[:length] + tail).kind for length in range(last, 700, -41)}
    assert kinds <= ({"truncated", "corrupt"} if tail and name == "PNG" else {"truncated"})


def test_the_first_frame_of_a_cut_animation_is_no_still(files, grainy, picture, refusal):
    data = files.save(picture, "PNG", save_all=True, append_images=[grainy])
    assert refusal(data[:-1000]).kind == "truncated"


@pytest.mark.parametrize("name", END_BYTES)
def test_an_output_that_lost_its_end_is_not_vouched_for(files, picture, publish, name):
    data = publish(read_photo(files.save(picture, "PNG"), DEFAULTS), name=name.lower())
    assert is_marked(data)
    assert not is_marked(data[: -END_BYTES[name]])
