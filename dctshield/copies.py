"""Measuring any copy of a photo, such as the one that a CDN serves, against its original."""

from __future__ import annotations

from dataclasses import dataclass

from PIL import Image

from dctshield import Settings, Shield
from dctshield.checks import alike, fidelity
from dctshield.checks.measuring import Check
from dctshield.figures import Measured
from dctshield.photos import Photo, read_photo
from dctshield.pixels import as_image, as_pixels
from dctshield.protection import require_a_block
from dctshield.solver.turn import Turn


@dataclass(frozen=True)
class Verdict:
    """A copy under one VAE. It is protected if it meets the limit of either measure."""

    ratio: float
    #: The ratio of random noise of the same PSNR.
    control: float
    #: The highest ratio that passes.
    limit: float
    likeness: float
    source_likeness: float
    control_likeness: float
    #: The highest likeness that passes.
    likeness_limit: float
    protected: bool

    @classmethod
    def of(cls, name: str, measured: Measured, settings: Settings) -> Verdict:
        ratio, control, likeness = measured
        assert control is not None and likeness is not None, "a served copy has every figure"  # noqa: PT018
        limit, share = settings.limit(name, control), settings.recipe.max_likeness
        protected = ratio <= limit or likeness.share <= share
        likeness_limit = share * min(likeness.source, likeness.control)
        return cls(ratio, control, limit, *likeness, likeness_limit, protected)


@dataclass(frozen=True)
class Audit:
    """What was measured of a copy."""

    #: In dB, from the original treated alike.
    psnr: float
    #: By VAE, each in the view where the copy protects least.
    verdicts: dict[str, Verdict]

    @property
    def protected(self) -> bool:
        return all(verdict.protected for verdict in self.verdicts.values())


@dataclass(frozen=True)
class Copy:
    """A served file, beside its original treated alike. Both are upright, in RGB, at one size."""

    served: Image.Image
    reference: Image.Image

    @classmethod
    def read(cls, data: bytes, original: bytes) -> Copy:
        """Raises `PhotoError` if either cannot be read, or if they are different pictures."""
        photos = [read_photo(file, Settings(metadata="none")) for file in (data, original)]
        for photo in photos:
            require_a_block(photo)
        served, source = (as_image(photo.pixels).convert("RGB") for photo in photos)
        reference = alike.filtered(alike.fitted(source, served), served)
        return cls(served, alike.compressed(reference, served, data))

    def measure(self, shield: Shield) -> Audit:
        """At both ends of each VAE's edit range, and enlarged if the copy is below that range."""
        settings, solver = shield.settings, shield.solver
        with Turn(solver, Photo(pixels=as_pixels(self.reference))) as turn:
            reference, served = turn.picture(), turn.upload(as_pixels(self.served))

            def audit() -> Audit:
                check = Check(reference, settings, solver, served=True)
                psnr = fidelity.psnr(reference.planes, served)
                measured = check.with_controls(check.measure(served), psnr)
                return Audit(psnr, {n: Verdict.of(n, m, settings) for n, m in measured.items()})

            return turn.call(audit)
