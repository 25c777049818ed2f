"""What the check measures of a file under one VAE. Nothing here imports torch."""

from __future__ import annotations

from typing import NamedTuple


class Likeness(NamedTuple):
    """How much of the picture's detail a VAE's round trip gives back, in one view. 1 is all."""

    file: float
    source: float
    #: For the source with random noise of the file's PSNR.
    control: float

    @property
    def share(self) -> float:
        """The file's likeness, as a share of what the source keeps with or without that noise."""
        unprotected = min(self.source, self.control)
        return self.file / unprotected if unprotected > 0 else 1.0


class Measured(NamedTuple):
    """A file under one VAE, each figure in the view where it protects least."""

    #: ‖E(file)‖ / ‖E(source)‖.
    ratio: float
    #: The same ratio for the source with random noise of the file's PSNR.
    control: float | None = None
    likeness: Likeness | None = None
