import io

import numpy as np
import pytest
from PIL import Image, ImageOps, IptcImagePlugin

from dctshield import PhotoError, Settings
from dctshield.photos import MAX_SIDECAR_BYTES, read_photo


def read(data, sidecar, mask=None, **settings):
    return read_photo(data, Settings(**settings), mask, sidecar)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sidecar_passes_through_the_policy(files, picture, publish, encoding):
    fields = {"dc_creator": ["Zoë"], "dc_description": "Boats", "exif_GPSLatitude": "10,30.0N"}
    sidecar = (files.xmp(**fields, mm_DerivedFrom="IMG_1.CR2").decode() + "\r\n").encode(encoding)
    data, texts = files.jpeg(picture), ["Zoë", "Boats", "10,30.0N", "IMG_1"]
    for count, policy in enumerate(["none", "credit", "safe", "all"]):
        photo = read(data, sidecar, metadata=policy)
        output = publish(photo, Settings(metadata=policy))
        assert [text for text in texts if text.encode() in output] == texts[:count]
        assert photo.fingerprint == read(data, None).fingerprint


def test_what_a_sidecar_replaces_stays_in_no_block(files, picture, publish):
    data = files.jpeg(
        picture,
        iptc=[(120, "OLD caption"), (25, "OLD word"), (25, "boat"), (110, "Agency")],
        exif={270: "OLD caption", 315: "Ada; Bo", 33432: "Ada's"},
        xmp=files.xmp(dc_description="OLD caption", dc_title="Dawn"),
    )
    sidecar = files.xmp(dc_description="New", dc_subject=["boat"], dc_creator=["Ada", "Bo"])
    output = publish(read(data, sidecar))
    image = Image.open(io.BytesIO(output))
    assert b"OLD" not in output
    assert all(text in image.info["xmp"] for text in (b"New", b"Dawn"))
    assert dict(image.getexif()) == {315: "Ada; Bo", 33432: "Ada's"}
    assert IptcImagePlugin.getiptcinfo(image) == {(2, 25): b"boat", (2, 110): b"Agency"}


@pytest.mark.parametrize("own", [1, 6])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_sidecars_turn_replaces_the_files_own(files, picture, own, orientation):
    data = files.jpeg(picture, exif={274: own})
    photo, plain = read(data, files.xmp(tiff_Orientation=orientation)), read(data, None)
    tagged = Image.open(io.BytesIO(files.jpeg(picture, exif={274: orientation})))
    assert np.array_equal(photo.pixels, ImageOps.exif_transpose(tagged))
    assert photo.fingerprint.picture == plain.fingerprint.picture
    assert (photo.fingerprint.rendering == plain.fingerprint.rendering) == (own == orientation)


@pytest.mark.parametrize("own", [1, 6])
@pytest.mark.parametrize("name", ["HEIC", "AVIF"])
def test_a_format_that_holds_its_own_turn_is_not_turned_again(files, picture, name, own):
    (exif := Image.Exif())[274] = own
    data = files.save(picture, name, exif=exif.tobytes())
    photo, plain = read(data, files.xmp(tiff_Orientation=6)), read(data, None)
    assert np.array_equal(photo.pixels, plain.pixels)
    assert photo.fingerprint == plain.fingerprint


@pytest.mark.parametrize(
    "origin",
    [{"photoshop_SidecarForExtension": "DNG"}, {"tiff_ImageWidth": 96, "tiff_ImageLength": 64}],
)
def test_a_raws_sidecar_turns_the_raw_and_not_an_upright_export(files, picture, origin):
    sidecar = files.xmp(tiff_Orientation=6, dc_rights="Ada", **origin)
    export = read(files.jpeg(picture.rotate(-90, expand=True)), sidecar)
    assert (read(files.dng(), sidecar).size, export.size) == ((64, 96), (48, 64))
    assert b"Ada" in export.metadata.xmp[0]


def test_a_mask_follows_the_turn(files, picture):
    stored = np.zeros((48, 64), bool)
    stored[:8] = True
    mask = files.save(Image.fromarray(stored), "PNG")
    photo = read(files.jpeg(picture), files.xmp(tiff_Orientation=6), mask)
    assert np.array_equal(photo.mask, np.rot90(stored, -1))


def test_a_protected_file_is_copied_with_a_sidecars_credit_unless_it_is_turned(
    files, picture, publish
):
    data = publish(read(files.jpeg(picture), None))
    assert b"Ada" in read(data, files.xmp(dc_rights="Ada")).earlier.data
    assert read(data, files.xmp(tiff_Orientation=3)).earlier is None


@pytest.mark.parametrize("sidecar", [b"", b" \n", b'<x:xmpmeta xmlns:x="adobe:ns:meta/"/>'])
def test_an_empty_sidecar_changes_nothing(files, picture, sidecar):
    data = files.jpeg(picture, exif={315: "Ada"})
    assert read(data, sidecar).metadata == read(data, None).metadata


def test_a_damaged_sidecar_fails_the_photo(files, picture):
    sound = files.xmp(tiff_Orientation=6)
    entities = b'<!DOCTYPE x [<!ENTITY a "a">]>' + sound
    for sidecar in (sound[:-30], b"<html/>", bytes(99), entities, sound + b" " * MAX_SIDECAR_BYTES):
        with pytest.raises(PhotoError) as caught:
            read(files.jpeg(picture), sidecar)
        assert caught.value.kind == "sidecar_unreadable"
