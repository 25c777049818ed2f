"""A photo on its way through an experiment."""

from __future__ import annotations

import dataclasses
import hashlib

import torch
from PIL import Image
from torch import Tensor

from dctshield.checks.control import with_noise
from dctshield.checks.fidelity import psnr
from dctshield.errors import PhotoError
from dctshield.pixels import as_image, as_pixels
from dctshield.tensors import to_pixels, to_planes
from dctshield.views.view import shrunk

Box = tuple[int, int, int, int]


@dataclasses.dataclass(frozen=True)
class Scene:
    """An image with its mask (white on the subject), its prompt and its photo's seed."""

    image: Image.Image
    mask: Image.Image | None = None
    prompt: str = ""
    seed: int = 0

    def showing(self, image: Image.Image) -> Scene:
        """The same scene, with other pixels."""
        return dataclasses.replace(self, image=image)

    def resized(self, size: tuple[int, int], box: Box | None = None) -> Scene:
        """The whole scene, or a `box` of it, at another size; the mask moves with the image."""
        return dataclasses.replace(
            self,
            image=self.image.crop(box).resize(size, Image.Resampling.LANCZOS),
            mask=self.mask and self.mask.crop(box).resize(size, Image.Resampling.NEAREST),
        )

    def fitted(self, long_side: int) -> Scene:
        """As an editor takes it: shrunk if it is larger, in multiples of 8."""
        width, height = (max(8, side // 8 * 8) for side in shrunk(self.image.size, long_side))
        return self.resized((width, height))

    def control(self, protected: Image.Image) -> Image.Image:
        """The image with white noise on its subject, as far from it as `protected` is."""
        source, seed = as_planes(self.image), self.generator("control").initial_seed()
        subject = None if self.mask is None else as_planes(self.mask)[0] > 0
        noisy = with_noise(source, psnr(source, as_planes(protected)), subject, seed)
        return as_image(to_pixels(noisy))

    def generator(self, use: str) -> torch.Generator:
        """The same for the clean and every protected photo, and unrelated between uses."""
        digest = hashlib.sha256(f"{self.seed} {use}".encode()).digest()
        return torch.Generator().manual_seed(int.from_bytes(digest[:7]))

    def subject(self, device: torch.device) -> Tensor:
        """(1, 1, H, W): 1 on the subject, which is everything if there is no mask."""
        return as_tensor(self.mask or Image.new("L", self.image.size, 255), device) / 255


def as_planes(image: Image.Image, device: torch.device | str = "cpu") -> Tensor:
    """(C, H, W) in 8 bits."""
    return to_planes(as_pixels(image), device)


def as_tensor(image: Image.Image, device: torch.device) -> Tensor:
    """(1, C, H, W) from 0 to 255."""
    return as_planes(image, device).float()[None]


def from_tensor(image: Tensor) -> Image.Image:
    """The inverse of `as_tensor`, with rounding and clipping."""
    if not image.isfinite().all():
        raise PhotoError("non_finite", "a model gave values that are not finite")
    return as_image(to_pixels(image[0]))
