"""A decoded photo, as the optimiser takes it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dctshield.photos.fingerprint import Fingerprint
from dctshield.photos.metadata import Metadata
from dctshield.result import Protected


@dataclass(frozen=True, kw_only=True, eq=False)
class Photo:
    """Upright 8-bit pixels, and what travels with them into the output."""

    #: (height, width, 3) for colour, (height, width, 1) for grey.
    pixels: NDArray[np.uint8] = field(repr=False)
    #: (height, width), or None for an opaque photo.
    alpha: NDArray[np.uint8] | None = field(default=None, repr=False)
    #: (height, width), True on the subject to protect; None protects everything.
    mask: NDArray[np.bool_] | None = field(default=None, repr=False)
    #: The ICC profile of `pixels`; None means sRGB.
    profile: bytes | None = field(default=None, repr=False)
    #: What the metadata policy has kept.
    metadata: Metadata = field(default_factory=Metadata, repr=False)
    #: Of the source as it is stored, under any settings.
    fingerprint: Fingerprint | None = None
    #: Set when the file is one that dctshield wrote: the copy to pass through.
    earlier: Protected | None = None

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def subject(self) -> NDArray[np.bool_] | None:
        """What to protect: the mask, or else whatever transparency leaves visible."""
        return self.mask if self.mask is not None or self.alpha is None else self.alpha > 0
