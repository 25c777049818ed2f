"""Outputs look as their sources do. LittleCMS and the standards' own figures are the judges."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from dctshield import Settings
from dctshield.photos import is_hdr_avif, read_photo
from dctshield.photos.colour.profiles import ADOBE_RGB, DISPLAY_P3, SRGB, Space, profile_of

DEFAULTS = Settings()
PROPHOTO = (0.3457, 0.3585, 0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def profile(primaries, gamma=None, grey=False):
    return profile_of(Space.of(primaries, gamma), grey)


def iccp(content):
    return b"profile\0\0" + zlib.compress(content)


def to_light(values):
    values = np.asarray(values) / 255
    return np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def test_our_profiles_have_the_published_colorants():
    for primaries, red in [
        (DISPLAY_P3, (0.5151, 0.2412, -0.0011)),
        (ADOBE_RGB, (0.6097, 0.3111, 0.0195)),
    ]:
        read = ImageCms.ImageCmsProfile(io.BytesIO(profile(primaries))).profile
        assert read.red_colorant[0] == pytest.approx(red, abs=3e-4)


@pytest.mark.parametrize("output", ["jpeg", "png"])
@pytest.mark.parametrize("name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIC"])
def test_a_profile_is_kept_even_with_no_metadata(files, picture, publish, name, output):
    settings, wide = Settings(metadata="none"), profile(PROPHOTO, 1.8)
    photo = read_photo(files.save(picture, name, icc_profile=wide), settings)
    assert Image.open(io.BytesIO(publish(photo, settings, output))).info["icc_profile"] == wide


@pytest.mark.parametrize(("size", "kept"), [(200_000, True), (2**20 + 4, False)])
def test_a_large_profile_is_split_or_applied(files, picture, publish, shown, size, kept):
    large = size.to_bytes(4) + profile(ADOBE_RGB, 2.2).ljust(size, b"\0")[4:]
    data = files.save(picture, "JPEG", icc_profile=large)
    photo = read_photo(data, DEFAULTS)
    assert photo.profile == (large if kept else None)
    assert np.abs(shown(publish(photo)) - shown(data)).mean() < 3


@pytest.mark.parametrize("numbers", [(1, 2, 3), (3, 1, 2), (1, 1, 1), (0, 0, 0)])
def test_a_profiles_pieces_go_by_number_and_then_by_file_order(files, picture, numbers):
    wide = profile(PROPHOTO, 1.8)
    pieces = [wide[:700], wide[700:1400], wide[1400:]]
    stored = [pieces[n - 1] for n in numbers] if len(set(numbers)) == 3 else pieces
    segments = b"".join(
        files.segment(0xE2, b"ICC_PROFILE\0" + bytes([number, 3]) + piece)
        for number, piece in zip(numbers, stored, strict=True)
    )
    assert read_photo(files.save(picture, "JPEG", extra=segments), DEFAULTS).profile == wide


@pytest.mark.parametrize("bad", [b"nonsense", SRGB_PROFILE[:200], profile(SRGB, 1.8, grey=True)])
def test_a_profile_that_viewers_ignore_is_dropped(files, picture, bad):
    photo = read_photo(files.save(picture, "PNG", icc_profile=bad), DEFAULTS)
    assert photo.profile is None
    assert np.array_equal(photo.pixels, picture)


@pytest.mark.parametrize("tagged", [profile(PROPHOTO, 1.8), SRGB_PROFILE])
def test_grey_saved_as_rgb_keeps_its_tones(files, picture, publish, shown, tagged):
    data = files.save(picture.convert("L").convert("RGB"), "PNG", icc_profile=tagged)
    photo = read_photo(data, DEFAULTS)
    assert photo.pixels.shape[2] == 1
    assert np.abs(shown(publish(photo, name="png")) - shown(data)).max() <= 1


@pytest.mark.parametrize("kind", ["icc", "gAMA", "cICP", "grey", "tiff", "zipped tiff"])
def test_linear_16_bit_keeps_every_shadow(files, kind):
    wanted = np.dstack([np.arange(256)[None], np.arange(256)[None, ::-1], np.full((1, 256), 3)])
    deep = np.rint(to_light(wanted) * 65535).astype(np.uint16)
    linear = profile(SRGB, 1.0)
    data = {
        "icc": lambda: files.png(deep, iCCP=iccp(linear)),
        "gAMA": lambda: files.png(deep, gAMA=(100_000).to_bytes(4)),
        "cICP": lambda: files.png(deep, cICP=bytes([1, 8, 0, 1])),
        "grey": lambda: files.png(deep[..., :1], iCCP=iccp(profile(SRGB, 1.0, grey=True))),
        "tiff": lambda: files.tiff(deep, iccprofile=linear),
        "zipped tiff": lambda: files.tiff(deep, iccprofile=linear, compression="zlib"),
    }[kind]()
    photo = read_photo(data, DEFAULTS)
    assert photo.profile is None
    assert np.abs(photo.pixels - wanted[..., : 1 if kind == "grey" else 3]).max() <= 1


@pytest.mark.parametrize(("primaries", "kept"), [(PROPHOTO, False), (ADOBE_RGB, True)])
def test_16_bits_are_converted_only_from_a_very_wide_space(
    files, picture, publish, shown, primaries, kept
):
    tagged, mild = profile(primaries, 1.8), np.asarray(picture) // 4 + 100
    photo = read_photo(files.png(mild * np.uint16(257), iCCP=iccp(tagged)), DEFAULTS)
    assert (photo.profile == tagged) == kept
    expected = shown(files.png(mild, iCCP=iccp(tagged)))
    assert np.abs(shown(publish(photo, name="png")) - expected).mean() < 1


@pytest.mark.parametrize("kind", ["cHRM", "cICP", "nclx", "camera"])
def test_a_space_named_without_a_profile_gets_one(files, picture, publish, shown, kind):
    array, exif = np.asarray(picture), Image.Exif()
    exif.get_ifd(0x8769)[0xA005] = {1: "R03"}
    points = struct.pack(">8I", *(round(n * 1e5) for n in ADOBE_RGB))
    data = {
        "cHRM": lambda: files.png(array, cHRM=points, gAMA=(45455).to_bytes(4)),
        "cICP": lambda: files.png(array, cICP=bytes([12, 13, 0, 1])),
        "nclx": lambda: files.heic(picture, color_primaries=12, transfer_characteristics=13),
        "camera": lambda: files.save(picture, "JPEG", exif=exif),
    }[kind]()
    meant = profile(ADOBE_RGB, 2.2) if kind in ("cHRM", "camera") else profile(DISPLAY_P3)
    expected = shown(files.png(array, iCCP=iccp(meant)))
    assert np.abs(expected - array).mean() > 4
    assert np.abs(shown(publish(read_photo(data, DEFAULTS), name="png")) - expected).mean() < 2


def test_the_usual_png_gamma_means_srgb(files, picture):
    assert (
        read_photo(files.png(np.asarray(picture), gAMA=(45455).to_bytes(4)), DEFAULTS).profile
        is None
    )


# Signals for black, an 18% grey card, white paper and the peak, from ITU-R BT.2408.
@pytest.mark.parametrize(
    ("transfer", "signals"), [(16, (0, 0.38, 0.58, 0.75)), (18, (0, 0.38, 0.75, 1))]
)
@pytest.mark.parametrize("name", ["PNG", "HEIC", "AVIF", "profile"])
def test_hdr_is_tone_mapped(files, name, transfer, signals):
    deep = np.broadcast_to(np.repeat(signals, 16)[None, :, None] * 65535, (16, 64, 3))
    deep = np.ascontiguousarray(deep, np.uint16)
    if name == "PNG":
        data = files.png(deep, cICP=bytes([9, transfer, 0, 1]))
    elif name == "HEIC":
        data = files.heic(deep, color_primaries=9, transfer_characteristics=transfer)
    elif name == "AVIF":
        data = files.save(Image.fromarray((deep >> 8).astype(np.uint8)), "AVIF")
        data = data.replace(b"nclx\0\1\0\x0d", b"nclx\0\x09\0%c" % transfer)
    else:
        title = b"PQ " if transfer == 16 else b"HLG"
        data = files.png(deep, iCCP=iccp(profile(DISPLAY_P3).replace(b"RGB\0", title + b"\0")))
    black, card, paper, peak = read_photo(data, DEFAULTS).pixels[8, 8::16, 0].tolist()
    assert black <= 1
    assert to_light(card) == pytest.approx(26 / 203, abs=0.01)
    assert 215 < paper < 235 < peak


def hdr_avif(samples, bits, primaries=9, transfer=16):
    options = {"primaries": primaries, "transfer": transfer, "matrix": 9}
    return bytes(imagecodecs.avif_encode(samples, 99, speed=10, bitspersample=bits, **options))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("bits", [10, 12])
def test_an_hdr_avif_looks_as_the_same_samples_do_in_a_png(files, bits, channels):
    sky = np.linspace(0.35, 0.55, 256)[None, :, None] + np.array([0, 0.004, 0.012, 0.4])
    sky = np.broadcast_to(sky[..., :channels], (16, 256, channels))
    data = hdr_avif(np.rint(sky * (2**bits - 1)).astype(np.uint16).squeeze(), bits)
    twin = files.png(np.rint(sky * 65535).astype(np.uint16), cICP=bytes([9, 16, 0, 1]))
    photo, expected = read_photo(data, DEFAULTS), read_photo(twin, DEFAULTS)
    assert np.abs(photo.pixels - expected.pixels.astype(int)).mean() < 0.4
    assert (photo.alpha is None) == (channels < 4)
    assert is_hdr_avif(data)


def test_an_hdr_avif_keeps_the_fingerprint_of_its_8_bit_samples(files, picture):
    data = hdr_avif(np.asarray(picture).astype(np.uint16) * 3, 10)
    twin = files.png(np.asarray(Image.open(io.BytesIO(data))), cICP=bytes([9, 16, 0, 1]))
    assert read_photo(data, DEFAULTS).fingerprint == read_photo(twin, DEFAULTS).fingerprint


def test_other_files_are_no_hdr_avif(files, picture):
    ordinary = hdr_avif(np.asarray(picture).astype(np.uint16) * 3, 10, primaries=1, transfer=13)
    others = (ordinary, ordinary[:99], files.save(picture, "AVIF"), files.save(picture, "PNG"), b"")
    assert not any(map(is_hdr_avif, others))


def test_cmyk_goes_through_its_profile(files):
    # A press on which black ink is only a middle grey (L* 50), and the other inks do nothing.
    ramp, identity = bytes(range(256)), struct.pack(">9i", *np.eye(3, dtype=int).flatten() << 16)
    table = (
        b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + b"\xff\x80\x80\x80\x80\x80" * 8 + ramp * 3
    )
    header = SRGB_PROFILE[4:8] + b"\2\x40\0\0prtrCMYKLab " + SRGB_PROFILE[24:128]
    press = (
        (144 + len(table)).to_bytes(4) + header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table))
    )
    data = files.save(
        Image.new("CMYK", (16, 16), (255, 0, 0, 0)), "JPEG", icc_profile=press + table
    )
    photo = read_photo(data, DEFAULTS)
    assert photo.profile is None
    assert photo.pixels.min() > 250


def test_an_avif_crop_is_applied(files, picture):
    # Pillow writes no crop, so put one in place of the optional pixi box.
    data = files.save(picture, "AVIF")
    crop = struct.pack(">I4s4IiIiI", 40, b"clap", 32, 1, 16, 1, -8, 1, 4, 1)
    at = data.index(b"pixi") - 4
    growth = len(crop) - int.from_bytes(data[at : at + 4])
    data = bytearray(data[:at] + crop + data[at + len(crop) - growth :])
    for box in (b"meta", b"iprp", b"ipco"):
        struct.pack_into(
            ">I",
            data,
            start := data.index(box) - 4,
            int.from_bytes(data[start : start + 4]) + growth,
        )
    extent = data.index(b"iloc") + 18
    struct.pack_into(">I", data, extent, int.from_bytes(data[extent : extent + 4]) + growth)
    data[data.index(b"ipma") + 16] |= 0x80
    photo = read_photo(bytes(data), DEFAULTS)
    assert photo.size == (32, 16)
    assert np.abs(photo.pixels - np.asarray(picture, float)[20:36, 8:40]).mean() < 3
