"""JPEG XL, as a bare stream and as a recompressed JPEG."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from dctshield import Settings
from dctshield.photos import read_photo
from dctshield.photos.colour.profiles import ADOBE_RGB, Space, profile_of

DEFAULTS = Settings()


@pytest.mark.parametrize("transparent", [False, True])
@pytest.mark.parametrize("bits", [8, 10, 16])
@pytest.mark.parametrize("model", ["minisblack", "rgb"])
def test_every_depth_has_its_colours(scene, model, bits, transparent):
    samples = np.dstack([scene.channels(model), *[scene.alpha] * transparent])
    if bits > 8:  # The encoder then states linear light.
        light = ((scene.channels(model) + 0.055) / 1.055) ** 2.4
        samples[..., : light.shape[2]] = light
    stored = np.rint(samples * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)
    data = imagecodecs.jpegxl_encode(stored.squeeze(), bitspersample=bits, effort=1)
    scene.check(read_photo(data, DEFAULTS), model, transparent)


@pytest.mark.parametrize("compressed_boxes", [False, True])
def test_a_recompressed_jpeg_gives_what_the_jpeg_does(files, picture, compressed_boxes):
    exif, wide = Image.Exif(), profile_of(Space.of(ADOBE_RGB, 2.2), False)
    exif.update({274: 6, 315: "Ada"})
    jpeg = files.save(picture, "JPEG", exif=exif, icc_profile=wide)
    data = imagecodecs.jpegxl_encode_jpeg(jpeg)
    if not compressed_boxes:
        block = b"Exif\0\0\0\0" + exif.tobytes()[6:]
        data = data.replace(b"brob", b"skip") + (len(block) + 4).to_bytes(4) + block
    photo, expected = read_photo(data, DEFAULTS), read_photo(jpeg, DEFAULTS)
    assert (photo.size, photo.profile, photo.metadata) == ((48, 64), wide, expected.metadata)
    assert np.abs(photo.pixels - expected.pixels.astype(float)).mean() < 1.5


def test_lossy_floating_point(scene):
    light = ((scene.rgb + 0.055) / 1.055) ** 2.4
    data = imagecodecs.jpegxl_encode(light.astype(np.float32), distance=0.2)
    assert np.abs(read_photo(data, DEFAULTS).pixels - scene.rgb * 255).mean() < 1.5


def test_refusals(picture, refusal):
    whole = np.asarray(picture)
    data = imagecodecs.jpegxl_encode(whole, effort=1)
    assert refusal(data, max_pixels=64 * 48 - 1).kind == "too_large"
    assert {refusal(data[:length]).kind for length in (3, 100, -1)} == {"truncated"}
    assert refusal(imagecodecs.jpegxl_encode(np.stack([whole] * 2))).kind == "multiple_frames"
