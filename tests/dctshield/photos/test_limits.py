import struct
import subprocess
import sys
import warnings
import zlib

import pytest
from PIL import Image

from dctshield import Settings
from dctshield.encoding import reopened
from dctshield.photos import read_photo

FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIC", "GIF", "BMP"]

# A cap on processor time and not on the clock, so that a busy machine cannot fail the test.
CAPPED = """
import resource, signal, sys
from dctshield import PhotoError, Settings
from dctshield.photos import read_photo
data = sys.stdin.buffer.read()
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + int(sys.argv[1]),) * 2)
signal.setitimer(signal.ITIMER_PROF, float(sys.argv[2]))
try:
    print(read_photo(data, Settings()).size)
except PhotoError as error:
    print(error.kind, error)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc")


def capped(data, memory, seconds=0):
    command = [sys.executable, "-c", CAPPED, str(memory), str(seconds)]
    return subprocess.check_output(command, input=data).decode()


@linux_only
def test_a_small_png_of_60000_squared_is_refused_in_a_second_and_32_mb(files):
    header = files.chunk(b"IHDR", struct.pack(">IIBB3x", 60_000, 60_000, 8, 2))
    rows = files.chunk(b"IDAT", zlib.compress(bytes(10**6)))
    data = b"\x89PNG\r\n\x1a\n" + header + rows + files.chunk(b"IEND", b"")
    answer = capped(data, 32 * 10**6, seconds=1)
    assert answer.startswith("too_large the image has 60,000 × 60,000 pixels; max_pixels is")


@linux_only
def test_decoding_takes_under_9_bytes_a_pixel_and_too_little_is_an_error(files):
    data = files.save(Image.new("RGB", (5000, 4000), "teal"), "JPEG")
    assert capped(data, 9 * 20 * 10**6).strip() == "(5000, 4000)"
    assert capped(data, 20 * 10**6).startswith("out_of_memory")


@pytest.mark.parametrize("name", FORMATS)
def test_limits_are_exact_and_need_no_decoding(files, picture, refusal, monkeypatch, name):
    data = files.save(picture.resize((64, 64)), name)
    assert read_photo(data, Settings(max_pixels=64 * 64, max_bytes=len(data))).size == (64, 64)
    monkeypatch.setattr(Image.Image, "load", lambda _: pytest.fail("decoded"))
    for decoder in ("imagecodecs.png_decode", "tifffile.TiffPage.asarray"):
        monkeypatch.setattr(decoder, lambda *_, **__: pytest.fail("decoded"))
    monkeypatch.setattr("pillow_heif.heif.BaseImage.load", lambda _: pytest.fail("decoded"))
    assert "max_pixels" in refusal(data, max_pixels=64 * 64 - 1).message
    assert "max_bytes" in refusal(data, max_bytes=len(data) - 1).message


def test_raw_has_the_pixel_limit_too(files, refusal):
    assert refusal(files.dng(), max_pixels=96 * 64 - 1).kind == "too_large"


@pytest.mark.parametrize("name", ["JPEG", "PNG", "TIFF", "BMP", "AVIF", "HEIC"])
def test_pillows_own_limit_neither_applies_nor_changes(files, monkeypatch, name):
    data = files.save(Image.new("L", (1500, 1000)), name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 600_000)
    with warnings.catch_warnings(action="error"):
        assert read_photo(data, Settings()).size == (1500, 1000)
    assert Image.MAX_IMAGE_PIXELS == 600_000


@pytest.mark.parametrize("name", ["JPEG", "PNG", "AVIF"])
def test_pillows_own_limit_does_not_stop_the_check_of_a_file(files, monkeypatch, name):
    data = files.save(Image.new("RGB", (150, 100), "red"), name)
    photo = read_photo(data, Settings())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert (reopened(data, photo) == photo.pixels).all()


def test_a_side_too_long_for_jpeg_names_max_side(files, refusal):
    data = files.save(Image.new("L", (65_501, 2)), "PNG")
    assert "max_side" in refusal(data).message
    assert read_photo(data, Settings(max_side=1000)).size == (1000, 1)


def test_a_jpeg_of_endless_scans_is_refused(files, picture, refusal):
    data = files.save(picture, "JPEG", progressive=True)
    head, first, *rest = data.split(b"\xff\xda")
    assert refusal(b"\xff\xda".join([head, *[first] * 200, *rest])).kind == "too_large"
