"""The library's front door. Importing it does not import torch; making a `Shield` does."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from dctshield.photos import Photo, read_photo
from dctshield.result import Protected
from dctshield.settings import Settings
from dctshield.sources import PhotoLike, bytes_of


def _read_file(path: str) -> bytes:
    return Path(path).read_bytes()


class Shield:
    """Holds the encoders on their device, and protects photos with them.

    `protect` blocks and may be called from many threads. Their photos share passes through the
    encoder, while each thread decodes, writes and checks its own, so keep a few more than
    `batch_size` in flight. `read` fetches `settings.target`.
    """

    def __init__(
        self, settings: Settings | None = None, *, read: Callable[[str], bytes] = _read_file
    ) -> None:
        from dctshield.solver.assembly import build_solver

        self.settings = settings or Settings()
        self.solver = build_solver(self.settings, read)

    @property
    def batch_size(self) -> int:
        """How many photos are solved together."""
        return self.solver.batch_size

    @property
    def form(self) -> str:
        """The device, and the form in which the encoders now run on it."""
        return self.solver.form

    def estimate(self, size: tuple[int, int], preset: str | None = None) -> float:
        """Roughly the seconds for a photo of (width, height). The first call times a pass."""
        from dctshield.protection import planned_pixels

        return planned_pixels(size, self.settings.with_preset(preset)) * self.solver.pixel_seconds

    def latent_ratio(self, photo: Photo, data: bytes, preset: str | None = None) -> float:
        """The `latent_ratio` of a file that dctshield wrote for `photo`, measured afresh."""
        from dctshield.protection import checkers_of, reopened

        checkers = checkers_of(photo, self.settings.with_preset(preset), self.solver)
        return max(checker.ratios(reopened(data, photo))[0] for checker in checkers.values())

    def protect(
        self,
        source: PhotoLike | Photo,
        mask: PhotoLike | None = None,
        *,
        preset: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Protected:
        """Protect bytes, a path, an open file, a PIL image, an array, or `read_photo`'s result.

        `progress` gets the steps done and planned after each step. Raises `PhotoError` if this
        photo cannot be protected, and `WorkerError` if none can.
        """
        from dctshield.protection import protect_photo

        settings = self.settings.with_preset(preset)
        if isinstance(source, Photo):
            if mask is not None:
                raise TypeError("a Photo carries its own mask: give the mask to read_photo")
            photo = source
        else:
            mask_data = None if mask is None else bytes_of(mask, settings.max_bytes)
            photo = read_photo(bytes_of(source, settings.max_bytes), settings, mask_data)
        return photo.earlier or protect_photo(photo, settings, self.solver, progress)

    def close(self) -> None:
        """Abandon the photos in flight: their calls raise `WorkerError`, as do later ones."""
        self.solver.close()
