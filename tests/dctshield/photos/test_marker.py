import dataclasses
import io
import math

import numpy as np
import pytest
from PIL import Image

from dctshield import Settings
from dctshield.photos import is_marked, read_photo, with_metadata
from dctshield.photos.marker import read_marker, with_verdict

DEFAULTS = Settings()


@pytest.fixture(scope="module")
def photo(files, picture):
    exif = Image.Exif()
    exif[315] = "Ada"
    return read_photo(files.save(picture, "PNG", exif=exif), DEFAULTS)


def adding(files, data, exif):
    block = exif.tobytes()
    if data.startswith(b"\x89PNG"):
        return data[:33] + files.chunk(b"eXIf", block[6:]) + data[33:]
    return data[:2] + files.segment(0xE1, block) + data[2:]


@pytest.mark.parametrize("name", ["jpeg", "png"])
def test_metadata_leaves_the_image_data_alone(files, picture, photo, name):
    bare = files.save(picture, name)
    head = 20 if name == "jpeg" else 33
    data = with_metadata(bare, photo)
    assert (data[:head], data[head - len(bare) :]) == (bare[:head], bare[head:])
    assert b"Ada" in data
    assert not is_marked(data)


@pytest.mark.parametrize("policy", ["safe", "all", "none"])
@pytest.mark.parametrize("name", ["jpeg", "png"])
def test_our_own_file_is_copied_with_its_figures(photo, publish, name, policy):
    settings = Settings(metadata=policy)
    data = publish(photo, settings, name)
    copy = read_photo(data, settings).earlier
    assert is_marked(data)
    assert (copy.data, copy.format, copy.width, copy.height) == (data, name, 64, 48)
    assert (copy.latent_ratio, copy.psnr, copy.ssim) == (0.5, 31.5, 0.875)
    assert (copy.copied, copy.steps, copy.weak) == (True, 0, False)


@pytest.mark.parametrize("name", ["jpeg", "png"])
def test_a_copy_passes_through_the_policy_again(files, photo, publish, name):
    data, exif = publish(photo, name=name), Image.Exif()
    exif.update({315: "Ada", 274: 1})
    exif.get_ifd(0x8825)[1] = "N"
    assert read_photo(adding(files, data, exif) + data, DEFAULTS).earlier.data == data
    assert b"Ada" not in read_photo(data, Settings(metadata="none")).earlier.data


@pytest.mark.parametrize("name", ["jpeg", "png"])
def test_a_file_turned_since_is_protected_again_upright(files, photo, publish, name):
    exif = Image.Exif()
    exif[274] = 6
    again = read_photo(adding(files, publish(photo, name=name), exif), DEFAULTS)
    assert (again.earlier, again.size) == (None, (48, 64))


@pytest.mark.parametrize("size", [(32, 24), (64, 48)])
def test_a_marker_that_outlived_an_edit_counts_for_nothing(files, photo, publish, size):
    image = Image.open(io.BytesIO(publish(photo)))
    marker = files.segment(0xEF, image.app["APP15"])
    edited = files.save(image.resize(size), "JPEG", quality=80, extra=marker)
    assert marker in edited
    assert not is_marked(edited)
    assert read_photo(edited, DEFAULTS).earlier is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"version":3', b'"version":4'),
        (b":0.5,", b":NaN,"),
        (b'"psnr"', b'"rnsp"'),
        (b'{"v', b"[[["),
    ],
)
def test_a_marker_that_cannot_be_understood_counts_for_nothing(photo, publish, old, new):
    data = publish(photo)
    assert old in data
    assert read_photo(data.replace(old, new, 1), DEFAULTS).earlier is None


def test_a_version_1_marker_stays_readable(files):
    marker = (
        b'{"version":1,'
        b'"image":"3b1e9a1cf4876d890ffa37bc798ab914b513c5bbbffd5e4e3772d504f45c12d6",'
        b'"latent_ratio":0.7,"psnr":30.0,"ssim":0.9,"weak":false,"preset":"robust",'
        b'"views":"edits","edit_range":[512,1024],"vae":["08c8fe95fb7c3115"],"mask":null}'
    )
    head = bytes.fromhex("89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b55")
    rest = files.chunk(b"IDAT", bytes.fromhex("789c6368000000820081")) + files.chunk(b"IEND", b"")
    data = head + files.chunk(b"dcTS", marker) + rest
    assert read_photo(data, Settings(vae="an/encoder", preset="fast")).earlier.latent_ratio == 0.7
    # It is below the edit range, and that release did not check it enlarged.
    assert read_photo(data, Settings(vae="an/encoder", preset="robust")).earlier is None


def test_weakness_is_judged_by_the_present_limit(photo, publish):
    data = publish(photo, ratio=0.95)
    assert read_photo(data, Settings(max_ratio=0.9)).earlier.weak
    assert not read_photo(data, Settings(max_ratio=math.inf)).earlier.weak


@pytest.mark.parametrize(
    ("then", "now", "copied"),
    [
        ({}, {"max_side": 64}, True),
        ({}, {"max_side": 63}, False),
        ({}, {"format": "png"}, False),
        ({}, {"vae": "other"}, False),
        ({"vae": ("a", "b")}, {"vae": "b"}, True),
        ({"vae": "a"}, {"vae": ("a", "b")}, False),
        ({}, {"against": "sd15"}, True),
        ({}, {"against": "sd15,sdxl"}, False),
        ({"against": "sd15,sdxl"}, {}, True),
        ({"against": "sd15,sdxl"}, {"against": "sdxl", "edit_range": "512-1024"}, False),
        ({"edit_range": "32-1024"}, {"edit_range": "48-800"}, True),
        ({}, {"edit_range": "512-800"}, True),
        ({}, {"edit_range": "600-800"}, False),
        ({}, {"preset": "scramble"}, False),
        ({"preset": "fast"}, {"preset": "fast", "objective": "round-trip"}, False),
        ({}, {"edit_range": "256-1024"}, False),
        ({}, {"edit_range": "512-2048"}, False),
        ({"preset": "strong"}, {"preset": "robust"}, True),
        ({"preset": "robust"}, {"preset": "strong"}, False),
        ({"preset": "fast"}, {"preset": "robust"}, False),
        ({"preset": "robust"}, {"preset": "fast"}, True),
        ({"preset": "robust", "edit_range": "32"}, {"preset": "fast", "edit_range": "32"}, False),
    ],
)
def test_a_copy_must_cover_what_is_asked_now(photo, publish, then, now, copied):
    data = publish(photo, Settings(**then))
    assert (read_photo(data, Settings(**now)).earlier is not None) == copied


def test_a_masked_file_is_copied_only_under_its_own_mask(files, photo, publish):
    left, wider = np.zeros((2, 48, 64), bool)
    left[:, :20], wider[:, :30] = True, True
    left_file, wider_file = (files.save(Image.fromarray(mask), "PNG") for mask in (left, wider))
    masked = publish(dataclasses.replace(photo, mask=left))
    assert read_photo(masked, DEFAULTS, left_file).earlier.data == masked
    assert read_photo(masked, DEFAULTS, wider_file).earlier is None
    assert read_photo(masked, DEFAULTS).earlier is None
    assert read_photo(publish(photo), DEFAULTS, left_file).earlier


def test_a_marker_holds_no_path(photo, publish):
    assert b"models" not in publish(photo, Settings(vae="/srv/models/vae"))


@pytest.mark.parametrize("data", [b"", b"text", b"\xff\xd8\xff", b"\x89PNG" + bytes(60)])
def test_a_foreign_file_is_not_marked(data):
    assert not is_marked(data)


def test_a_new_verdict_changes_the_marker_and_nothing_else(photo, publish):
    data = publish(photo)
    weak = with_verdict(data, True)
    assert (read_marker(data)["weak"], read_marker(weak)["weak"]) == (False, True)
    assert with_verdict(weak, False) == data
