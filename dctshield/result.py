"""What protecting one photo gives."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal

from PIL import Image

from dctshield.errors import PhotoError
from dctshield.figures import Measured
from dctshield.renditions import SUFFIXES

Format = Literal["jpeg", "png", "webp", "avif"]

_FORMATS_UNKNOWN_TO_PILLOW = {".heic": "HEIF", ".heif": "HEIF", ".jxl": "JPEG XL"}


@dataclass(frozen=True, kw_only=True)
class Protected:
    """A finished file, with figures measured on these very bytes."""

    data: bytes = field(repr=False)
    format: Format
    width: int
    height: int
    #: ‖E(output)‖ / ‖E(source)‖, the worst over the check views; lower protects more.
    latent_ratio: float
    psnr: float
    ssim: float
    #: Whether it misses its limit or `min_psnr`. A weak file is not fit to publish.
    weak: bool
    #: How much the noise shows at screen size; higher is worse.
    visibility: float | None = None
    #: The ratio under each family, or each `vae`. `latent_ratio` is the highest of them.
    latent_ratios: Mapping[str, float] = field(default_factory=dict, hash=False)
    #: What random noise of the same PSNR scores under each of them, in one of the check views.
    control_ratios: Mapping[str, float] = field(default_factory=dict, hash=False)
    #: The solver's steps. 0 if the proposer's pass was enough.
    steps: int = 0
    #: This photo's share of the solver's time.
    seconds: float = 0.0
    device: str = ""
    #: Whether the source was protected already, and so was copied with its earlier figures.
    copied: bool = False
    #: Under the objective `round-trip`: how much of the picture's detail the VAE gives back, from 0
    #: to 1, for this file, for its source, and for the source with random noise of the same PSNR.
    #: All three are from the check view and the VAE under which the file loses least.
    likeness: float | None = None
    source_likeness: float | None = None
    control_likeness: float | None = None
    #: More files of the photo, by the names in `Settings.renditions`, such as `640.webp`. Each has
    #: its own figures and verdict.
    renditions: Mapping[str, Protected] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, measured: Mapping[str, Measured], **fields: Any) -> Protected:
        """A result with what the check has `measured` under each VAE, and the other `fields`."""
        likenesses = [found.likeness for found in measured.values() if found.likeness]
        if likenesses:
            worst = max(likenesses, key=lambda likeness: likeness.share)
            fields |= zip(("likeness", "source_likeness", "control_likeness"), worst, strict=True)
        return cls(
            latent_ratio=max(found.ratio for found in measured.values()),
            latent_ratios={name: found.ratio for name, found in measured.items()},
            control_ratios={n: found.control for n, found in measured.items() if found.control},
            **fields,
        )

    @property
    def suffix(self) -> str:
        """`.jpg`, `.png`, `.webp` or `.avif`."""
        return SUFFIXES[self.format]

    def save(self, path: str | os.PathLike[str] | IO[bytes], *, allow_weak: bool = False) -> None:
        """Write the file to a path, or to a file that was opened with `wb`.

        A weak file is refused unless `allow_weak` is set. So is a name with another format's
        suffix, because converting the file would change the bytes that were measured.
        """
        name = path if isinstance(path, str | os.PathLike) else getattr(path, "name", "")
        suffix = Path(name).suffix.lower() if isinstance(name, str | os.PathLike) else ""
        named = (_FORMATS_UNKNOWN_TO_PILLOW | Image.registered_extensions()).get(suffix)
        if named and named.lower() != self.format:
            raise PhotoError(
                "wrong_suffix",
                f"the protected file is a {self.format.upper()}, so its name cannot end in "
                f"{suffix}; use {self.suffix}, or choose the format in the settings",
            )
        if self.weak and not allow_weak:
            figure = "latent_ratio" if self.likeness is None else "likeness"
            raise PhotoError(
                "weak",
                f"{figure} {getattr(self, figure):.3f} is above the limit, or PSNR "
                f"{self.psnr:.1f} is below min_psnr; allow more noise with a lower "
                "distortion_price, or pass allow_weak=True",
            )
        if isinstance(path, str | os.PathLike):
            Path(path).write_bytes(self.data)
        else:
            path.write(self.data)
