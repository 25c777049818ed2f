"""Photos and models for tests."""

import io
from pathlib import Path

from PIL import Image

SHARED = Path(__file__).resolve().parents[2] / "shared"


def photo(name="astronaut", size=(64, 64)):
    """One of scikit-image's photographs (astronaut, chelsea, coffee, rocket), resized."""
    from skimage import data

    return Image.fromarray(getattr(data, name)()).resize(size, Image.Resampling.LANCZOS)


def encoded(image, format="PNG", **options):  # noqa: A002
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def save_tiny_vae(folder, seed=0, **config):
    """Save a random `AutoencoderKL` with the real one's layout and 8-fold reduction."""
    import torch
    from diffusers import AutoencoderKL

    layout = {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
        "block_out_channels": [8] * 4,
        "norm_num_groups": 2,
    }
    torch.manual_seed(seed)
    AutoencoderKL(**layout | config).save_pretrained(folder)
    return str(folder)


def planes(image):
    """An image as the device holds it: 8-bit samples (C, H, W)."""
    from dctshield.pixels import as_pixels
    from dctshield.tensors import to_planes

    return to_planes(as_pixels(image))


def image_of(planes):
    from dctshield.pixels import as_image
    from dctshield.tensors import to_pixels

    return as_image(to_pixels(planes))
