"""Every format comes out upright and whole, or is refused with its cause."""

import gzip
import io
import pickle
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from dctshield import PhotoError, Settings
from dctshield.photos import read_photo

DEFAULTS = Settings()
FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIC", "GIF", "BMP"]


def distance(pixels, image):
    return np.abs(pixels - np.atleast_3d(np.asarray(image, float))).mean()


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *((name, "RGB", {}) for name in FORMATS),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
        ("JPEG", "RGB", {"restart_marker_blocks": 2}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "CMYK", {}),
        ("TIFF", "CMYK", {}),
        ("TIFF", "LAB", {}),
        ("TIFF", "YCbCr", {"compression": "jpeg"}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "RGB", {"big_tiff": True}),
        ("PNG", "P", {}),
    ],
)
def test_a_format_gives_its_picture(files, picture, name, mode, options):
    image = picture.quantize() if mode == "P" else picture.convert(mode)
    photo = read_photo(files.save(image, name, **options), DEFAULTS)
    assert photo.pixels.shape == (48, 64, 3)
    assert photo.alpha is None
    assert distance(pickle.loads(pickle.dumps(photo)).pixels, picture) < 4


@pytest.mark.parametrize("name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIC"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_exactly_once(files, picture, publish, name, orientation):
    tagged = picture.copy()
    exif = tagged.getexif()
    exif.update({274: orientation, 315: "Ada"})
    upright = ImageOps.exif_transpose(tagged)
    photo = read_photo(files.save(picture, name, exif=exif.tobytes()), DEFAULTS)
    output = ImageOps.exif_transpose(Image.open(io.BytesIO(publish(photo))))
    assert output.size == upright.size
    assert distance(np.asarray(output), upright) < 4
    assert output.getexif()[315] == "Ada"


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_grey_stays_grey(files, picture, name, mode):
    grey = picture.convert("L")
    photo = read_photo(files.save(grey.convert(mode), name), DEFAULTS)
    assert photo.pixels.shape == (48, 64, 1)
    assert distance(photo.pixels, grey) < 2


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_png_is_scaled(files, channels):
    deep = np.random.default_rng(0).integers(1000, 65536, (8, 9, channels), np.uint16)
    photo = read_photo(files.png(deep), DEFAULTS)
    got = photo.pixels if channels % 2 else np.dstack([photo.pixels, photo.alpha])
    assert got.shape == deep.shape
    assert np.abs(got - deep / 257).max() <= 1


@pytest.mark.parametrize("name", ["PNG", "TIFF", "WEBP", "AVIF", "HEIC"])
def test_transparency_is_kept_unless_all_is_opaque(files, picture, name):
    image = picture.convert("RGBA")
    assert read_photo(files.save(image, name), DEFAULTS).alpha is None
    image.putalpha(picture.getchannel("R"))
    assert (
        distance(
            read_photo(files.save(image, name), DEFAULTS).alpha[..., None], picture.getchannel("R")
        )
        < 2
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_transparent_colour_becomes_alpha(files, dtype, channels):
    array = np.full((4, 4, channels), 200, dtype)
    array[0] = 201
    photo = read_photo(files.png(array, tRNS=struct.pack(">H", 201) * channels), DEFAULTS)
    assert photo.alpha[:, 0].tolist() == [0, 255, 255, 255]


@pytest.mark.parametrize("max_side", [None, 40])
def test_an_erased_background_leaves_no_trace(files, picture, max_side):
    alpha = np.zeros((48, 64), np.uint8)
    alpha[10:30, 10:30], alpha[:, 50:] = 255, 1
    cut_out = np.dstack([picture, alpha])
    other = cut_out.copy()
    other[alpha < 255, :3] = np.random.default_rng(0).integers(0, 256, ((alpha < 255).sum(), 3))
    one, two = (read_photo(files.png(a), Settings(max_side=max_side)) for a in (cut_out, other))
    assert np.array_equal(one.pixels, two.pixels)
    assert len(np.unique(one.pixels[one.alpha == 0], axis=0)) == 1
    if not max_side:
        assert np.array_equal(one.alpha, alpha)
        assert np.array_equal(one.pixels[10:30, 10:30], cut_out[10:30, 10:30, :3])


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_transparent_grey_of_few_bits_becomes_alpha(files, bits):
    header = struct.pack(">IIBB3x", 8 // bits, 1, bits, 0)
    chunks = {b"IHDR": header, b"tRNS": b"\0\1", b"IDAT": zlib.compress(b"\0\1"), b"IEND": b""}
    data = b"\x89PNG\r\n\x1a\n" + b"".join(map(files.chunk, chunks, chunks.values()))
    assert read_photo(data, DEFAULTS).alpha[0].tolist() == [255] * (8 // bits - 1) + [0]


def test_a_wholly_transparent_image_is_refused(files, refusal):
    assert refusal(files.png(np.zeros((4, 4, 4), np.uint8))).kind == "invisible"


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_max_side_is_pillows_lanczos_and_never_enlarges(files, mode):
    noise = np.random.default_rng(0).integers(0, 256, (900, 700, 3), np.uint8)
    image = Image.fromarray(noise).convert(mode)
    data = files.save(image, "BMP")
    expected = image.resize((70, 90), Image.Resampling.LANCZOS)
    assert distance(read_photo(data, Settings(max_side=90)).pixels, expected) == 0
    assert distance(read_photo(data, Settings(max_side=901)).pixels, image) == 0


@pytest.mark.parametrize("name", ["PNG", "TIFF", "WEBP", "AVIF", "GIF", "HEIC"])
def test_other_frames_are_never_lost_silently(files, picture, refusal, name):
    second = ImageOps.invert(picture)
    if name == "HEIC":
        data = files.heic(picture, second)
    else:
        data = files.save(picture, name, save_all=True, append_images=[second])
    assert refusal(data).kind == "multiple_frames"


def test_raw_is_developed_and_not_read_from_its_preview(files):
    photo = read_photo(files.dng(orientation=6), DEFAULTS)
    assert photo.size == (64, 96)
    assert photo.pixels[:10].mean() + 100 < photo.pixels[-10:].mean()
    assert b"Acme" in photo.metadata.exif


def test_a_dng_compressed_with_jpeg_xl_is_named(files, refusal):
    error = refusal(files.dng(compression=52546))
    assert (error.kind, "JPEG XL" in error.message) == ("unsupported", True)


def test_raw_without_its_extra_names_it(files, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    error = refusal(files.dng())
    assert (error.kind, "dctshield[raw]" in error.message) == ("missing_extra", True)


@pytest.mark.parametrize("lenient_host", [False, True])
@pytest.mark.parametrize("name", [*FORMATS, "progressive", "lzw", "DNG"])
def test_a_truncated_file_fails(files, picture, refusal, monkeypatch, name, lenient_host):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_host)
    special = {
        "progressive": lambda: files.save(picture, "JPEG", progressive=True),
        "lzw": lambda: files.save(picture, "TIFF", compression="tiff_lzw"),
        "DNG": files.dng,
    }
    data = special[name]() if name in special else files.save(picture, name)
    for share in (0.3, 0.6, 0.9 if name == "PNG" else 0.95):
        assert refusal(data[: int(len(data) * share)]).kind == "truncated"


@pytest.mark.parametrize("tail", [b"\xff\xd9", bytes(5000)])
def test_a_recovered_half_of_a_jpeg_fails(files, picture, refusal, tail):
    data = files.save(picture, "JPEG")
    assert refusal(data[:-200] + tail).kind == "truncated"


def test_a_well_formed_png_with_too_few_rows_fails(files, picture, refusal):
    whole, short = (files.png(np.asarray(picture)[:rows]) for rows in (48, 47))
    assert refusal(whole[:33] + short[33:]).kind == "truncated"


def test_a_flipped_bit_in_a_png_fails(files, picture, refusal):
    data = bytearray(files.save(picture, "PNG"))
    data[-30] ^= 1
    assert refusal(bytes(data)).kind == "corrupt"


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"", "empty"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0isommp42", "not_an_image"),
        (b"\0\0\0\x14ftypqt  \0\0\0\0qt  ", "not_an_image"),
        (b"%PDF-1.7\n\0\1", "not_an_image"),
        (b"PK\3\4\0\0", "not_an_image"),
        (gzip.compress(b"uri\n", mtime=0), "not_an_image"),
        ("BMW, café\n".encode(), "not_an_image"),
        ("notes".encode("utf-16"), "not_an_image"),
        (b"<!doctype html><h1>404</h1>", "not_an_image"),
        (b"gimp xcf v011\0", "unsupported"),
        (bytes(4096) + b"the rest of a photo", "unsupported"),
    ],
)
def test_what_is_not_a_photo_is_named(refusal, data, kind):
    assert refusal(data).kind == kind


@pytest.fixture(scope="module")
def tagged_files(files, picture):
    exif = Image.Exif()
    exif.update({274: 6, 315: "Ada"})
    made = {name: files.save(picture, name, exif=exif.tobytes()) for name in FORMATS}
    return made | {"JXL": imagecodecs.jpegxl_encode_jpeg(made["JPEG"])}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*FORMATS, "JXL"])
@given(changes=st.lists(st.tuples(st.integers(0, 500), st.integers(0, 255)), max_size=4))
def test_damage_raises_nothing_but_photo_errors(tagged_files, name, changes):
    data = bytearray(tagged_files[name])
    for at, value in changes:
        data[at % len(data)] = value
    try:
        outcome = read_photo(bytes(data), Settings(metadata="all", max_pixels=10**6)).pixels.dtype
    except PhotoError as error:
        outcome = error.kind
    assert outcome == np.uint8 or changes


def test_threads_get_the_same_pixels(tagged_files):
    def pixels(data):
        return read_photo(data, DEFAULTS).pixels.tobytes()

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(pixels, [*tagged_files.values()] * 4))
    assert together == [pixels(data) for data in tagged_files.values()] * 4


def test_a_jpeg_needs_no_other_codec(files, picture):
    script = """
import sys
from dctshield.photos import read_photo
from dctshield.settings import Settings
read_photo(sys.stdin.buffer.read(), Settings())
print({"pillow_heif", "rawpy", "psd_tools", "torch", "apache_beam", "fsspec"} & set(sys.modules))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=files.save(picture, "JPEG")
    )
    assert output.strip() == b"set()"
