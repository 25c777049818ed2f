"""Builders for files that Pillow cannot write, and the path from a photo to a published file."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms

import samples
from dctshield import PhotoError, Protected, Settings
from dctshield.photos import read_photo, with_mark, with_metadata

NAMESPACES = {
    "rdf": "www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "purl.org/dc/elements/1.1/",
    "dcterms": "purl.org/dc/terms/",
    "tdm": "www.w3.org/ns/tdmrep/",
    "plus": "ns.useplus.org/ldf/xmp/1.0/",
    "ext": "iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "tiff": "ns.adobe.com/tiff/1.0/",
    "exif": "ns.adobe.com/exif/1.0/",
    "photoshop": "ns.adobe.com/photoshop/1.0/",
    "lr": "ns.adobe.com/lightroom/1.0/",
    "mm": "ns.adobe.com/xap/1.0/mm/",
    "digiKam": "www.digikam.org/ns/1.0/",
    "rs": "www.metadataworkinggroup.com/schemas/regions/",
    "kw": "www.metadataworkinggroup.com/schemas/keywords/",
    "MP": "ns.microsoft.com/photo/1.2/",
    "acdsee": "ns.acdsee.com/iptc/1.0/",
    "GPano": "ns.google.com/photos/1.0/panorama/",
}


class Files:
    @staticmethod
    def chunk(name, content):
        return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)

    @staticmethod
    def segment(code, content):
        return struct.pack(">BBH", 0xFF, code, len(content) + 2) + content

    @staticmethod
    def xmp(properties="", **values):
        """A packet. `dc_subject=["a"]` adds a list, and `tiff_Orientation=6` a plain value."""
        for name, value in values.items():
            tag = name.replace("_", ":")
            if isinstance(value, list):
                value = (
                    f"<rdf:Bag>{''.join(f'<rdf:li>{item}</rdf:li>' for item in value)}</rdf:Bag>"
                )
            properties += f"<{tag}>{value}</{tag}>"
        declared = " ".join(f'xmlns:{prefix}="http://{uri}"' for prefix, uri in NAMESPACES.items())
        return (
            f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {declared}><rdf:Description>'
            f"{properties}</rdf:Description></rdf:RDF></x:xmpmeta>"
        ).encode()

    def jpeg(self, image, iptc=(), exif=(), **options):
        """`iptc` is pairs of a number in the second record and a text; `exif` is tags by number."""
        records = b"".join(
            struct.pack(">BBBH", 0x1C, 2, number, len(text.encode())) + text.encode()
            for number, text in iptc
        )
        resources = b"Photoshop 3.0\08BIM\4\4\0\0" + len(records).to_bytes(4) + records + b"\0"
        (tags := Image.Exif()).update(dict(exif))
        return self.save(image, "JPEG", extra=self.segment(0xED, resources), exif=tags, **options)

    def png(self, array, **chunks):
        """An 8- or 16-bit PNG of (height, width, channels)."""
        height, width, channels = array.shape
        kind = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
        header = struct.pack(">IIBB3x", width, height, 8 * array.itemsize, kind)
        rows = b"".join(
            b"\0" + row.astype(array.dtype.newbyteorder(">")).tobytes() for row in array
        )
        chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}
        return b"\x89PNG\r\n\x1a\n" + b"".join(self.chunk(n.encode(), c) for n, c in chunks.items())

    @staticmethod
    def tiff(array, **options):
        buffer = io.BytesIO()
        tifffile.imwrite(buffer, array, metadata=None, **options)
        return buffer.getvalue()

    @staticmethod
    def heic(*images, **options):
        file, buffer = pillow_heif.HeifFile(), io.BytesIO()
        for image in images:
            if isinstance(image, np.ndarray):
                file.add_frombytes("RGB;16", image.shape[1::-1], image.tobytes())
            else:
                file.add_from_pillow(image)
        file.save(buffer, quality=95, chroma=444, enc_params={"preset": "ultrafast"}, **options)
        return buffer.getvalue()

    def save(self, image, name, **options):
        if name == "HEIC":
            return self.heic(image, **options)
        quality = {"JPEG": {"quality": 95}, "WEBP": {"quality": 95, "exact": True}}
        quality["AVIF"] = {"quality": 95, "speed": 10}
        return samples.encoded(image, name, **quality.get(name, {}) | options)

    def dng(self, orientation=1, **options):
        """96 × 64 of Bayer data that brightens to the right, behind a 16 × 8 preview."""
        identity = [n for value in np.eye(3, dtype=int).flat for n in (value, 1)]
        tags = [(50706, "B", 4, (1, 4, 0, 0)), (274, "H", 1, orientation), (271, "s", 0, "Acme")]
        tags += [(50721, "2i", 9, identity), (50728, "2I", 3, (1,) * 6)]
        mosaic = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
        sensor = np.tile(np.linspace(500, 40000, 96).astype(np.uint16), (64, 1))
        buffer = io.BytesIO()
        with tifffile.TiffWriter(buffer) as file:
            preview = np.zeros((8, 16, 3), np.uint8)
            file.write(preview, subfiletype=1, subifds=1, extratags=tags, metadata=None)
            file.write(sensor, photometric="cfa", extratags=mosaic, metadata=None, **options)
        return buffer.getvalue()


class Scene:
    """One picture in each colour model, by the textbook formulas, with samples from 0 to 1."""

    def __init__(self):
        down, across = np.mgrid[:20, :37] / np.array([19, 36])[:, None, None]
        self.rgb = np.dstack([0.3 + 0.6 * across, 0.3 + 0.5 * down, 0.8 - 0.2 * (across + down)])
        self.alpha = (1 - 0.5 * across)[..., None]

    def channels(self, model):
        if model.startswith("minis"):
            return self.rgb[..., 1:2] if model == "minisblack" else 1 - self.rgb[..., 1:2]
        if model == "separated":
            light = self.rgb.max(axis=-1, keepdims=True)
            return np.dstack([1 - self.rgb / light, 1 - light])
        if model == "rgb":
            return self.rgb
        # From linear sRGB to XYZ under D50, with each row scaled so that white is 1.
        matrix = [[0.4523, 0.3994, 0.1484], [0.2225, 0.7169, 0.0606], [0.0169, 0.1177, 0.8654]]
        x, y, z = np.cbrt(np.tensordot(matrix, ((self.rgb + 0.055) / 1.055) ** 2.4, (1, 2)))
        return np.dstack(
            [1.16 * y - 0.16, 0.502 + 500 * (x - y) / 255, 0.502 + 200 * (y - z) / 255]
        )

    def check(self, photo, model, transparent):
        expected = (self.rgb[..., 1:2] if model.startswith("minis") else self.rgb) * 255
        assert photo.pixels.shape == expected.shape
        error = np.abs(photo.pixels - expected)
        assert error.mean() < 1.2
        assert error.max() < (10 if model.endswith("lab") else 3)  # Lab has coarser steps.
        if transparent:
            assert np.abs(photo.alpha - self.alpha[..., 0] * 255).max() < 1
        else:
            assert photo.alpha is None


@pytest.fixture(scope="session")
def scene():
    return Scene()


@pytest.fixture(scope="session")
def files():
    return Files()


@pytest.fixture(scope="session")
def picture():
    """Smooth enough for lossy codecs, and unlike itself in every other orientation."""
    down, across = np.mgrid[:48, :64]
    return Image.fromarray(np.dstack([across * 4, down * 5, 200 - across - down]).astype(np.uint8))


@pytest.fixture(scope="session")
def publish():
    """Writes a photo as the solver would, with no perturbation."""

    def publish(photo, settings=None, name=None, ratio=0.5):
        array = photo.pixels if photo.alpha is None else np.dstack([photo.pixels, photo.alpha])
        name = name or ("jpeg" if photo.alpha is None else "png")
        bare = samples.encoded(Image.fromarray(array.squeeze()), name, quality=95, compress_level=1)
        figures = {"latent_ratio": ratio, "psnr": 31.5, "ssim": 0.875, "weak": False, "steps": 9}
        size = dict(zip(("width", "height"), photo.size, strict=True))
        result = Protected(data=with_metadata(bare, photo), format=name, **size, **figures)
        return with_mark(result, settings or Settings()).data

    return publish


@pytest.fixture(scope="session")
def shown():
    """What a colour-managed viewer shows of a file on an sRGB screen, by LittleCMS."""

    def shown(file):
        image = file if isinstance(file, Image.Image) else Image.open(io.BytesIO(file))
        if profile := image.info.get("icc_profile"):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
        return np.asarray(image.convert("RGB"), float)

    return shown


@pytest.fixture(scope="session")
def refusal():
    def refusal(data, mask=None, **settings):
        with pytest.raises(PhotoError) as caught:
            read_photo(data, Settings(**settings), mask)
        return caught.value

    return refusal
