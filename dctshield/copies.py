"""Measuring any copy of a photo, such as the one that a CDN serves, against its original."""

from __future__ import annotations

from dataclasses import dataclass

from PIL import Image

from dctshield import Settings, Shield
from dctshield.checks import alike, fidelity
from dctshield.checks.control import with_noise
from dctshield.photos import Photo, read_photo
from dctshield.pixels import as_image, as_pixels
from dctshield.protection import checkers_of, ratios_of


@dataclass(frozen=True)
class Verdict:
    """A copy under one encoder."""

    ratio: float
    #: The ratio of random noise of the same PSNR.
    control: float
    floor: float
    protected: bool


@dataclass(frozen=True)
class Copy:
    """A served file, beside its original treated alike. Both are upright, in RGB, at one size."""

    served: Image.Image
    reference: Image.Image

    @classmethod
    def read(cls, data: bytes, original: bytes) -> Copy:
        """Raises `PhotoError` if either cannot be read, or if they are different pictures."""
        served, source = (
            as_image(read_photo(file, Settings(metadata="none")).pixels).convert("RGB")
            for file in (data, original)
        )
        reference = alike.filtered(alike.fitted(source, served), served)
        return cls(served, alike.compressed(reference, served, data))

    @property
    def psnr(self) -> float:
        return fidelity.psnr(as_pixels(self.reference), as_pixels(self.served))

    def measure(self, shield: Shield) -> dict[str, Verdict]:
        """By encoder, in the worse of the two ends of its range."""
        reference = Photo(pixels=as_pixels(self.reference))
        checkers = checkers_of(reference, shield.settings, shield.solver, "served")
        control = with_noise(reference.pixels, self.psnr)
        ratios, controls = ratios_of(checkers, as_pixels(self.served), control)
        verdicts = {}
        for name, ratio in ratios.items():
            floor = shield.settings.floor(name, controls[name])
            verdicts[name] = Verdict(ratio, controls[name], floor, ratio <= floor)
        return verdicts
