"""What protecting one photo gives."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from PIL import Image

from dctshield.errors import PhotoError

_FORMATS_UNKNOWN_TO_PILLOW = {".heic": "HEIF", ".heif": "HEIF", ".jxl": "JPEG XL"}


@dataclass(frozen=True, kw_only=True)
class Protected:
    """A finished file, with figures measured on these very bytes."""

    data: bytes = field(repr=False)
    format: Literal["jpeg", "png"]
    width: int
    height: int
    #: ‖E(output)‖ / ‖E(source)‖, the worst over the check views; lower protects more.
    latent_ratio: float
    psnr: float
    ssim: float
    #: Whether it misses the floor or `min_psnr`. A weak file is not fit to publish.
    weak: bool
    #: How much the noise shows at screen size; higher is worse.
    visibility: float | None = None
    #: The ratio under each family, or each `vae`. `latent_ratio` is the highest of them.
    latent_ratios: Mapping[str, float] = field(default_factory=dict, hash=False)
    #: What random noise of the same PSNR scores, in the view that gave each of those.
    control_ratios: Mapping[str, float] = field(default_factory=dict, hash=False)
    #: Gradient passes through the encoder.
    steps: int = 0
    #: This photo's share of the solver's time.
    seconds: float = 0.0
    device: str = ""
    #: Whether the source was protected already, and so was copied with its earlier figures.
    copied: bool = False

    @property
    def suffix(self) -> str:
        """`.jpg` or `.png`."""
        return ".jpg" if self.format == "jpeg" else ".png"

    def save(self, path: str | os.PathLike[str], *, allow_weak: bool = False) -> None:
        """Write the file. A weak one is refused unless `allow_weak` is set.

        So is a path with another format's suffix: converting would change the measured bytes.
        """
        suffix = Path(path).suffix.lower()
        named = (_FORMATS_UNKNOWN_TO_PILLOW | Image.registered_extensions()).get(suffix)
        if named and named.lower() != self.format:
            raise PhotoError(
                "wrong_suffix",
                f"the protected file is a {self.format.upper()}, so its name cannot end in "
                f"{suffix}; use {self.suffix}, or choose the format in the settings",
            )
        if self.weak and not allow_weak:
            raise PhotoError(
                "weak",
                f"latent_ratio {self.latent_ratio:.3f} is above the protection floor, or PSNR "
                f"{self.psnr:.1f} below min_psnr; use the preset strong, or pass allow_weak=True",
            )
        Path(path).write_bytes(self.data)
