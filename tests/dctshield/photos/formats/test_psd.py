"""The flattened picture of a Photoshop file."""

import struct
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from dctshield import Settings
from dctshield.photos import read_photo
from dctshield.photos.colour.profiles import ADOBE_RGB, Space, profile_of

DEFAULTS = Settings()
MODES = {"minisblack": 1, "rgb": 3, "separated": 4, "icclab": 9}


def sized(content):
    return len(content).to_bytes(4) + content


def psd(stored, mode=3, resources=None, transparent=False, packed=False):
    height, width, count = stored.shape
    head = struct.pack(">4sH6xHIIHH4x", b"8BPS", 1, count, height, width, stored.itemsize * 8, mode)
    blocks = b"".join(
        struct.pack(">4sH2x", b"8BIM", number) + sized(content) + bytes(len(content) % 2)
        for number, content in (resources or {}).items()
    )
    # One empty layer. A count below zero says that the first further channel is transparency.
    layer = struct.pack(">h18x8s4B", -1 if transparent else 1, b"8BIMnorm", 255, 0, 0, 0)
    layers = sized(layer + sized(bytes(12))) + bytes(4)
    if stored.itemsize == 2:  # Deeper files keep their layers in a tagged block.
        layers = bytes(8) + b"8BIMLr16" + layers[:-4]
    planes = np.moveaxis(stored, -1, 0).astype(stored.dtype.newbyteorder(">"))
    rows = [row.tobytes() for row in planes.reshape(-1, width)]
    if packed:
        rows = [imagecodecs.packbits_encode(row) for row in rows]
        rows.insert(0, b"".join(len(row).to_bytes(2) for row in rows))
    return head + sized(blocks) + sized(layers) + int(packed).to_bytes(2) + b"".join(rows)


@pytest.mark.parametrize("transparent", [False, True])
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("model", MODES)
def test_every_mode_has_its_colours_and_a_selection_is_not_alpha(scene, model, bits, transparent):
    colours = 1 - scene.channels(model) if model == "separated" else scene.channels(model)
    if transparent:
        white = np.array([1, 0.5, 0.5]) if model == "icclab" else 1
        colours = np.dstack([white + (colours - white) * scene.alpha, scene.alpha])
    stored = np.rint(np.dstack([colours, 1 - scene.alpha]) * (2**bits - 1)).astype(f"u{bits // 8}")
    data = psd(stored, MODES[model], transparent=transparent, packed=bits == 8)
    scene.check(read_photo(data, DEFAULTS), model, transparent)


def test_the_profile_and_the_credit_are_kept(picture):
    exif, wide = Image.Exif(), profile_of(Space.of(ADOBE_RGB, 2.2), False)
    exif[315] = "Ada"
    xmp = (
        b'<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><r:Description '
        b'xmlns:dc="http://purl.org/dc/elements/1.1/" dc:rights="Cy"/></r:RDF>'
    )
    resources = {1039: wide, 1058: exif.tobytes()[6:], 1028: b"\x1c\2\x74\0\2Bo", 1060: xmp}
    photo = read_photo(psd(np.asarray(picture), resources=resources), DEFAULTS)
    assert photo.profile == wide
    assert b"Ada" in photo.metadata.exif
    assert b"Bo" in photo.metadata.iptc
    assert b"Cy" in photo.metadata.xmp[0]


def test_the_blank_that_stands_for_a_missing_picture_is_refused(refusal):
    version = struct.pack(">I?8xI", 1, False, 1)
    error = refusal(psd(np.full((8, 8, 3), 255, np.uint8), resources={1057: version}))
    assert (error.kind, "Maximize Compatibility" in error.message) == ("unsupported", True)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("length", [30, 42, 150, 2000, -3])
def test_a_truncated_file_fails(picture, refusal, packed, length):
    assert refusal(psd(np.asarray(picture), packed=packed)[:length]).kind == "truncated"


def test_other_refusals(picture, refusal, monkeypatch):
    data = psd(np.asarray(picture))
    assert refusal(data, max_pixels=100).kind == "too_large"
    assert refusal(psd(np.ones((8, 8, 3), np.float32))).kind == "unsupported"
    assert refusal(psd(np.ones((8, 8, 1), np.uint8), mode=8)).kind == "unsupported"
    monkeypatch.setitem(sys.modules, "psd_tools.psd", None)
    assert "dctshield[psd]" in refusal(data).message
