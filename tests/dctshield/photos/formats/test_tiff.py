"""TIFF as Photoshop and scanners write it."""

import io
import struct

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from dctshield import Settings
from dctshield.photos import read_photo

DEFAULTS = Settings()
EXTRAS = [(), (0,), (1,), (2,), (1, 0), (2, 0, 0), (0, 2)]  # spare, premultiplied, straight


@settings(max_examples=200)
@given(
    model=st.sampled_from(["minisblack", "miniswhite", "rgb", "separated", "cielab", "icclab"]),
    bits=st.sampled_from([8, 16]),
    extras=st.sampled_from(EXTRAS),
    planes=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "byteorder": st.sampled_from("<>"),
            "bigtiff": st.booleans(),
            "compression": st.sampled_from([None, "lzw", "zlib", "packbits"]),
        }
    ),
    layout=st.sampled_from([{}, {"rowsperstrip": 5}, {"tile": (16, 32)}]),
)
def test_every_kind_has_its_colours(files, scene, model, bits, extras, planes, options, layout):
    top, colours = 2**bits - 1, scene.channels(model)
    neutral = np.array([0, 0.5, 0.5]) if model.endswith("lab") else 0
    if 1 in extras:
        colours = neutral + (colours - neutral) * scene.alpha
    spare = 1 - scene.alpha
    stored = np.dstack([colours, *(scene.alpha if kind else spare for kind in extras)])
    stored = np.rint(stored * top).astype(f"u{bits // 8}")
    if model == "cielab":
        stored[..., 1:3] -= 2 ** (bits - 1)
    if stored.shape[2] == 1:
        stored = stored[..., 0]
    else:
        options = options | {"planarconfig": "separate" if planes else "contig"}
        stored = np.moveaxis(stored, -1, 0) if planes else stored
    data = files.tiff(stored, photometric=model, extrasamples=extras, **options, **layout)
    scene.check(read_photo(data, DEFAULTS), model, transparent=any(extras))


@pytest.mark.parametrize("scale", [1, 256, 257])
def test_a_palette_of_8_or_16_bits(files, picture, scale):
    indexed = picture.quantize()
    colours = np.reshape(indexed.getpalette(), (256, 3)).T.astype(np.uint16) * scale
    photo = read_photo(files.tiff(np.asarray(indexed), colormap=colours), DEFAULTS)
    assert np.array_equal(photo.pixels, indexed.convert("RGB"))


@pytest.mark.parametrize("bits", [1, 2, 4, 12, 14])
@pytest.mark.parametrize("model", ["minisblack", "miniswhite"])
def test_other_depths_reach_white(files, bits, model):
    levels = np.random.default_rng(0).integers(0, 2**bits, (8, 16))
    stored = levels.astype(bool if bits == 1 else np.uint8 if bits < 8 else np.uint16)
    photo = read_photo(files.tiff(stored, bitspersample=bits, photometric=model), DEFAULTS)
    light = levels / (2**bits - 1) * 255
    expected = light if model == "minisblack" else 255 - light
    assert np.abs(photo.pixels[..., 0] - expected).max() < 0.51


@pytest.mark.parametrize("orientation", range(1, 9))
def test_ycbcr_that_is_not_jpeg_is_upright(files, picture, orientation):
    options = {"compression": "tiff_lzw", "tiffinfo": {274: orientation}}
    photo = read_photo(files.save(picture.convert("YCbCr"), "TIFF", **options), DEFAULTS)
    tagged = picture.copy()
    tagged.getexif()[274] = orientation
    assert np.abs(photo.pixels - np.asarray(ImageOps.exif_transpose(tagged), float)).max() < 5


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_inside(files, picture, mode):
    image = picture.convert(mode)
    photo = read_photo(files.save(image, "TIFF", compression="jpeg", quality=95), DEFAULTS)
    assert np.abs(photo.pixels - np.asarray(image.convert("RGB"), float)).mean() < 2


def test_jpeg_in_separate_planes(files, picture):
    planes = [files.save(plane, "JPEG") for plane in picture.split()]
    options = {"shape": (3, 48, 64), "dtype": "u1", "compression": "jpeg", "rowsperstrip": 48}
    data = files.tiff(iter(planes), photometric="rgb", planarconfig="separate", **options)
    assert np.abs(read_photo(data, DEFAULTS).pixels - np.asarray(picture, float)).mean() < 2


@pytest.mark.parametrize("order", [(0, 1, 4), (1, 0), (4, 0, 5)])
def test_previews_and_masks_are_not_pages(picture, order):
    whole = np.asarray(picture)
    pages = {0: whole, 1: whole[::4, ::4], 4: whole[..., 0], 5: whole[::4, ::4, 0]}
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as file:
        for kind in order:
            file.write(pages[kind], subfiletype=1, metadata=None)
    data = bytearray(buffer.getvalue())
    # tifffile would write only a mask of one bit, and scanners mark an infrared page as one.
    for kind, page in zip(order, tifffile.TiffFile(io.BytesIO(data)).pages, strict=True):
        struct.pack_into("<I", data, page.tags[254].valueoffset, kind)
    assert np.array_equal(read_photo(bytes(data), DEFAULTS).pixels, whole)


def with_tag(data, name, value):
    buffer = io.BytesIO(data)
    with tifffile.TiffFile(buffer) as file:
        tag = file.pages[0].tags[name]
        tag.overwrite(value(tag.value))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "value", "kind", "message"),
    [
        ("StripByteCounts", lambda sizes: (*sizes[:-1], 0), "truncated", "ends before"),
        ("ImageLength", lambda rows: rows + 16, "truncated", "ends before"),
        ("Compression", lambda _: 32909 + 7, "unsupported", "compression (32916)"),
        ("PhotometricInterpretation", lambda _: 32845, "unsupported", "colour model (LOGLUV)"),
    ],
)
def test_what_cannot_be_read_is_named(files, picture, refusal, name, value, kind, message):
    data = files.tiff(np.asarray(picture), rowsperstrip=16, compression="lzw")
    error = refusal(with_tag(data, name, value))
    assert (error.kind, message in error.message) == (kind, True)


@pytest.mark.parametrize("model", ["rgb", "separated"])
def test_lzw_that_starts_with_an_unknown_code_is_corrupt(files, refusal, model):
    data = files.tiff(np.ones((8, 8, 4), np.uint8), photometric=model, compression="lzw")
    [start] = tifffile.TiffFile(io.BytesIO(data)).pages[0].dataoffsets
    assert refusal(data[: start + 1] + b"\x54" + data[start + 2 :]).kind == "corrupt"


@pytest.mark.parametrize("dtype", ["f2", "f4", "i2", "u4"])
def test_samples_with_no_agreed_white_are_refused(files, refusal, dtype):
    error = refusal(files.tiff(np.ones((8, 8), dtype)))
    assert (error.kind, "unsigned integers" in error.message) == ("unsupported", True)


def test_a_fourth_channel_that_is_not_described_is_alpha(files, picture):
    image = Image.merge("RGBA", [*picture.split(), picture.getchannel("B")])
    data = files.save(image, "TIFF").replace(struct.pack("<HH", 338, 3), b"\xff\xfe\3\0")
    assert np.array_equal(read_photo(data, DEFAULTS).alpha, picture.getchannel("B"))
