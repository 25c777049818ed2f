"""What is published of a file that is stuffed with everything. Pillow reads the outputs."""

import base64
import io
import itertools
import struct
from xml.etree import ElementTree

import pytest
from PIL import Image, IptcImagePlugin, PngImagePlugin, TiffImagePlugin

import samples
from dctshield import Settings
from dctshield.photos import POLICIES, read_photo
from dctshield.photos.writing import with_policy

THUMBNAIL = samples.encoded(Image.new("RGB", (16, 16), "red"), "JPEG")
ENCODED = base64.b64encode(THUMBNAIL).decode()
SOURCES = ["JPEG", "MPO", "PNG", "TIFF", "WEBP", "AVIF", "HEIC"]


def packet(properties, attributes=""):
    return f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="/home/SECRET/a.jpg" xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:e="http://ns.adobe.com/exif/1.0/" xmlns:aux="http://ns.adobe.com/exif/1.0/aux/"
 xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:img="http://ns.adobe.com/xap/1.0/g/img/"
 xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/"
 xmlns:GCamera="http://ns.google.com/photos/1.0/camera/" xmlns:own="urn:own" {attributes}>
{properties}</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>\0""".encode()


XMP = packet(
    f"""<dc:rights><rdf:Alt>
<rdf:li xml:lang="x-default">© Zoë &amp; Co</rdf:li></rdf:Alt></dc:rights>
<dc:subject><rdf:Bag><rdf:li>harbour</rdf:li>
<rdf:li>C:\\Users\\SECRET\\a.jpg</rdf:li></rdf:Bag></dc:subject>
<dc:creator><rdf:Seq><rdf:li e:GPSLongitude="PRIVATE-nested">Zoë</rdf:li></rdf:Seq></dc:creator>
<xmp:Thumbnails><rdf:Alt><rdf:li img:image="{ENCODED}"/></rdf:Alt></xmp:Thumbnails>
<own:Notes>{ENCODED}</own:Notes><own:Hex>{THUMBNAIL.hex()}</own:Hex>
<ps:Instructions xmlns:ps="http://ns.adobe.com/photoshop/1.0/">PRIVATE-embargo</ps:Instructions>
<own:Job>PRIVATE-job</own:Job><own:From>from /Volumes/SECRET disk/a b.NEF</own:From>""",
    'e:GPSLatitude="PRIVATE-gps" aux:SerialNumber="PRIVATE-serial" tiff:Orientation="1" '
    'crs:RawFileName="SECRET.CR2" GCamera:MotionPhoto="1"',
)
IPTC = b"".join(
    struct.pack(">BBBH", 0x1C, *key, len(value)) + value
    for key, value in [
        ((1, 90), b"\x1b%G"),
        ((2, 25), b"harbour"),
        ((2, 25), b"dawn"),
        ((2, 40), b"PRIVATE-embargo"),
        ((2, 92), b"PRIVATE-place"),
        ((2, 116), "© Zoë".encode()),
        ((2, 120), b"Boats, by AP /Reuters/ see https://example.org/a/b.jpg"),
        ((2, 202), THUMBNAIL),
    ]
)


def resource(number, content):
    return (
        struct.pack(">4sHHI", b"8BIM", number, 0, len(content)) + content + bytes(len(content) % 2)
    )


def stuffed_exif(note=b"PRIVATE-note"):
    exif = Image.Exif()
    exif.update({271: "Canon", 315: "Ada", 33432: "CC ZoEE", 270: "Boats"})
    exif.update({269: "/home/SECRET/scan", 274: 1, 0xC634: THUMBNAIL})
    exif[0x9C9C] = "Windows' comment".encode("utf-16-le")
    details = {36867: "2020:01:02 03:04:05", 0xA431: "PRIVATE-serial", 37500: note}
    exif.get_ifd(0x8769).update({**details, 37510: bytes(8) + THUMBNAIL})
    exif.get_ifd(0x8825).update({1: "N", 2: (51.0, 30.0, 0.0), 18: "PRIVATE-gps"})
    return exif


def with_thumbnail(exif):
    block = bytearray(exif.tobytes()[6:])
    struct.pack_into(">I", block, 10 + 12 * int.from_bytes(block[8:10]), len(block))
    entries = (513, 4, 1, len(block) + 30, 514, 4, 1, len(THUMBNAIL))
    return b"Exif\0\0" + block + struct.pack(">HHHIIHHII4x", 2, *entries) + THUMBNAIL


@pytest.fixture(scope="module")
def stuffed(files, picture):
    exif, resources = (
        with_thumbnail(stuffed_exif()),
        resource(0x40C, THUMBNAIL) + resource(0x404, IPTC),
    )
    made = {
        name: files.save(picture, name, exif=exif, xmp=XMP) for name in ("WEBP", "AVIF", "HEIC")
    }
    extra = files.segment(0xED, b"Photoshop 3.0\0" + resources)
    extra += files.segment(0xE0, b"JFXX\0\x10" + THUMBNAIL) + files.segment(0xEB, b"JP" + THUMBNAIL)
    blocks = {"exif": exif, "xmp": XMP, "extra": extra, "comment": "/home/SECRET/a.jpg"}
    made["JPEG"] = files.save(picture, "JPEG", **blocks) + b"\0\0\0\x18ftypmp42SECRET"
    pair = files.save(picture, "MPO", save_all=True, append_images=[picture], exif=exif, xmp=XMP)
    made["MPO"] = pair[:2] + extra + pair[2:]
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    texts.add_text("Raw profile type iptc", f"\niptc\n{len(IPTC)}\n{IPTC.hex()}\n", zip=True)
    texts.add_text("Thumb::URI", "file:///home/SECRET/a.png")
    texts.add(b"prVw", THUMBNAIL)
    made["PNG"] = files.save(picture, "PNG", exif=exif, pnginfo=texts) + THUMBNAIL
    tags = stuffed_exif()
    tags.update({700: XMP, 34377: resources})
    made["TIFF"] = files.save(picture, "TIFF", exif=tags.tobytes())
    # Pillow would write the copyright's UTF-8 as question marks.
    return {name: data.replace(b"CC ZoEE", "© Zoë".encode()) for name, data in made.items()}


def blocks_of(data):
    """EXIF, XMP and IPTC, as Pillow finds them."""
    image = Image.open(io.BytesIO(data))
    if text := image.info.get("Raw profile type iptc"):
        resources = bytes.fromhex(text.split("\n", 3)[3])
        tag = TiffImagePlugin.IPTC_NAA_CHUNK
        carrier = samples.encoded(image, "TIFF", tiffinfo={tag: resources[12:]})
        records = IptcImagePlugin.getiptcinfo(Image.open(io.BytesIO(carrier)))
    else:
        records = IptcImagePlugin.getiptcinfo(image)
    return image.getexif(), image.info.get("xmp", b""), records or {}


@pytest.fixture(scope="module")
def republish(publish):
    def republish(data, policy="safe", output="jpeg"):
        settings = Settings(metadata=policy)
        return publish(read_photo(data, settings), settings, output)

    return republish


@pytest.mark.parametrize("output", ["jpeg", "png"])
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", SOURCES)
def test_no_output_holds_a_picture_a_path_or_an_orientation(
    stuffed, republish, name, policy, output
):
    assert THUMBNAIL in stuffed[name]
    data = republish(stuffed[name], policy, output)
    exif, xmp, records = blocks_of(data)
    searched = data[1:].replace(b"\n", b"") + repr(records).encode()
    pictures = [THUMBNAIL[:4], ENCODED[:16].encode(), THUMBNAIL[:8].hex().encode()]
    for trace in [*pictures, b"MPF\0", b"ftyp", b"MotionPhoto", b"SECRET", b"Orientation"]:
        assert trace not in searched
    assert data.endswith(b"\xff\xd9" if output == "jpeg" else b"IEND\xaeB`\x82")
    assert 274 not in exif
    assert not exif.get_ifd(-1)
    assert (policy == "none") == (not exif and not xmp and not records)


@pytest.mark.parametrize("output", ["jpeg", "png"])
@pytest.mark.parametrize("policy", ["safe", "all"])
@pytest.mark.parametrize("name", SOURCES)
def test_credit_stays_and_only_all_keeps_what_is_private(stuffed, republish, name, policy, output):
    data = republish(stuffed[name], policy, output)
    exif, xmp, records = blocks_of(data)
    details, everything = exif.get_ifd(0x8769), policy == "all"
    assert exif[33432].encode("latin-1").decode() == "© Zoë"
    assert (exif[271], exif[270], details[36867]) == ("Canon", "Boats", "2020:01:02 03:04:05")
    assert {"© Zoë & Co", "harbour", "Zoë"} <= set(ElementTree.fromstring(xmp).itertext())
    assert (b"PRIVATE" in data) == everything
    assert exif.get_ifd(0x8825).get(2) == ((51, 30, 0) if everything else None)
    assert details.get(37500) == (b"PRIVATE-note" if everything else None)
    assert (0xA431 in details) == everything
    assert (0x9C9C in exif) == everything
    for private in (b"gps", b"serial", b"nested", b"job", b"embargo"):
        assert (b"PRIVATE-" + private in xmp) == everything
    if name in ("JPEG", "MPO", "PNG", "TIFF"):
        assert records[2, 25] == [b"harbour", b"dawn"]
        assert records[2, 116].decode() == "© Zoë"
        assert records[2, 120].startswith(b"Boats, by AP")
        assert ((2, 92) in records) == ((2, 40) in records) == everything


@pytest.mark.parametrize("name", SOURCES)
def test_the_policy_credit_keeps_only_author_and_rights(stuffed, republish, name):
    exif, xmp, records = blocks_of(republish(stuffed[name], "credit"))
    assert set(exif) == {315, 33432}
    assert {text.strip() for text in ElementTree.fromstring(xmp).itertext()} == {
        "© Zoë & Co",
        "Zoë",
    }
    assert set(records) <= {(1, 90), (2, 116)}


@pytest.mark.parametrize("name", SOURCES)
def test_a_stricter_policy_needs_only_the_published_file(stuffed, republish, name):
    for stricter, looser in itertools.combinations_with_replacement(POLICIES, 2):
        published = republish(stuffed[name], looser)
        assert with_policy(published, stricter) == republish(stuffed[name], stricter)


def test_a_maker_note_with_a_preview_is_dropped_even_from_all(files, picture, republish):
    data = files.save(picture, "JPEG", exif=stuffed_exif(note=b"note\0" + THUMBNAIL[1:]))
    assert 37500 not in blocks_of(republish(data, "all"))[0].get_ifd(0x8769)


def test_a_jfif_thumbnail_is_dropped_from_a_copy(files, picture, republish):
    data = republish(files.save(picture, "PNG"))
    jfif = files.segment(0xE0, data[6:18] + b"\2\1SECRET")
    assert read_photo(data[:2] + jfif + data[20:], Settings()).earlier.data == data


def test_png_texts_become_xmp(files, picture, republish):
    texts = PngImagePlugin.PngInfo()
    texts.add_text("Copyright", "© <Zoë>")
    texts.add_itxt("Description", "港の夜明け" * 100)
    xmp = blocks_of(republish(files.save(picture, "PNG", pnginfo=texts)))[1]
    assert set(ElementTree.fromstring(xmp).itertext()) == {"© <Zoë>", "港の夜明け" * 100}


def test_xmp_too_long_for_one_segment_survives(files, picture, republish):
    words = "".join(f"<rdf:li>word {n}</rdf:li>" for n in range(6000))
    texts = PngImagePlugin.PngInfo()
    long = packet(f"<dc:subject><rdf:Bag>{words}</rdf:Bag></dc:subject>", 'dc:rights="Ada"')
    texts.add_itxt("XML:com.adobe.xmp", long.decode())
    data = republish(files.save(picture, "PNG", pnginfo=texts))
    assert b"Ada" in blocks_of(data)[1]
    assert words.encode() in read_photo(data, Settings()).metadata.xmp[0]


def test_exif_too_long_for_a_jpeg_loses_its_longest_field(files, picture, republish):
    data = files.save(
        picture, "TIFF", tiffinfo={270: "a " * 25_000, 315: "b " * 15_000, 33432: "Ada"}
    )
    assert set(blocks_of(republish(data))[0]) == {315, 33432}


@pytest.mark.parametrize(
    "damaged",
    [
        XMP[:400],
        b'<!DOCTYPE x [<!ENTITY a "aaaa">]><x>&a;</x>',
        packet("<dc:rights>" * 3000 + "</dc:rights>" * 3000).replace(b"dc:rights", b"own:a"),
    ],
    ids=["cut", "entities", "deep"],
)
def test_damaged_metadata_does_not_lose_the_photo(files, picture, damaged):
    data = files.save(picture, "JPEG", xmp=damaged, exif=b"Exif\0\0MM\0*\xff\xff\xff\xff")
    photo = read_photo(data, Settings(metadata="all"))
    assert (photo.size, photo.metadata.xmp, photo.metadata.exif) == ((64, 48), (), b"")
