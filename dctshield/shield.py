"""The library's front door. Importing it does not import torch; making a `Shield` does."""

from __future__ import annotations

import dataclasses
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from dctshield.figures import Measured
from dctshield.photos import Photo, read_photo, shrunk
from dctshield.renditions import Rendition
from dctshield.result import Protected
from dctshield.settings import MODEL_FIELDS, Settings
from dctshield.sources import PhotoLike, bytes_of

if TYPE_CHECKING:
    from dctshield.solver.solver import Solver

#: Gets the solver's steps done and planned, after each step.
Progress = Callable[[int, int], None]

#: The solvers that this process has loaded for pickled shields, by their `MODEL_FIELDS`.
_loaded: dict[tuple[Any, ...], Solver] = {}
_loading = threading.Lock()
os.register_at_fork(after_in_child=lambda: globals().update(_loading=threading.Lock()))


def _read_file(path: str) -> bytes:
    return Path(path).read_bytes()


class Shield:
    """Holds the models on their device, and protects photos with them.

    `protect` blocks and may be called from many threads. Each thread decodes and writes its own
    photo while the device works on others, so keep a few more than `batch_size` in flight. `read`
    fetches `settings.target` and `settings.proposer`.

    A shield is pickled as its settings. Each process that unpickles it loads the models once, at
    its first photo, however many copies it gets. A `lazy` shield does the same from the start, so
    a driver that has no GPU can make one for workers that have.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        read: Callable[[str], bytes] = _read_file,
        lazy: bool = False,
    ) -> None:
        self.settings, self._read = settings or Settings(), read
        self._solver: Solver | None = None if lazy else _load(self.settings, read)

    @property
    def solver(self) -> Solver:
        """The thread that owns the device, with the models."""
        if self._solver is None:
            key = tuple(getattr(self.settings, name) for name in MODEL_FIELDS)
            with _loading:
                if key not in _loaded or _loaded[key].stopped:
                    # On a thread of its own, since OpenMP hangs a forked child's first thread.
                    with ThreadPoolExecutor(1) as pool:
                        _loaded[key] = pool.submit(_load, self.settings, self._read).result()
                self._solver = _loaded[key]
        return self._solver

    @property
    def batch_size(self) -> int:
        """The most photos that are solved together."""
        return self.solver.batch_size

    @property
    def form(self) -> str:
        """The device, and the form in which the encoders run on it."""
        return self.solver.models.form

    def estimate(self, size: tuple[int, int], preset: str | None = None) -> float:
        """Roughly the seconds for a photo of (width, height). The first call times a pass."""
        from dctshield.solver.estimate import estimate

        settings = self.settings.with_preset(preset)
        files = [settings, *map(settings.for_rendition, settings.renditions)]
        return sum(estimate(size, of_file, self.solver) for of_file in files)

    def measure(self, photo: Photo, data: bytes, preset: str | None = None) -> dict[str, Measured]:
        """By VAE, the figures of a file that dctshield wrote for `photo`, measured afresh."""
        from dctshield.protection import measure_file

        return measure_file(photo, data, self.settings.with_preset(preset), self.solver)

    def latent_ratio(self, photo: Photo, data: bytes, preset: str | None = None) -> float:
        """The `latent_ratio` of a file that dctshield wrote for `photo`, measured afresh."""
        return max(found.ratio for found in self.measure(photo, data, preset).values())

    def protect(
        self,
        source: PhotoLike | Photo,
        mask: PhotoLike | None = None,
        *,
        sidecar: PhotoLike | None = None,
        preset: str | None = None,
        progress: Progress | None = None,
        timeout: float | None = None,
    ) -> Protected:
        """Protect bytes, a path, an open file, a PIL image, an array, or `read_photo`'s result.

        `sidecar` is the photo's XMP file. Raises `PhotoError` if this photo cannot be protected,
        and `WorkerError` if none can. After `timeout` seconds it raises `TimeoutError`, and the
        device drops the photo.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        settings = self.settings.with_preset(preset)
        if isinstance(source, Photo):
            if mask is not None or sidecar is not None:
                raise TypeError("a Photo is read already: give its mask and sidecar to read_photo")
            photo = source
        else:
            more = (None if f is None else bytes_of(f, settings.max_bytes) for f in (mask, sidecar))
            photo = read_photo(bytes_of(source, settings.max_bytes), settings, *more)
        try:
            result = self.file(photo, None, preset, progress, deadline)
            renditions = {
                str(rendition): self.file(photo, rendition, preset, progress, deadline)
                for rendition in settings.renditions
            }
        except TimeoutError:
            raise TimeoutError(f"the photo was not finished in {timeout} seconds") from None
        return dataclasses.replace(result, renditions=renditions)

    def file(
        self,
        photo: Photo,
        rendition: Rendition | None,
        preset: str | None = None,
        progress: Progress | None = None,
        deadline: float = math.inf,
    ) -> Protected:
        """One file of a photo from `read_photo`: a rendition, or with None the main file alone."""
        from dctshield.protection import protect_photo

        settings = self.settings.with_preset(preset)
        if rendition:
            settings = settings.for_rendition(rendition)
            photo = shrunk(photo, rendition.side)
        elif photo.earlier:
            return photo.earlier
        options: dict[str, Any] = {"progressive": rendition is not None, "deadline": deadline}
        return protect_photo(photo, settings, self.solver, progress, **options)

    def close(self) -> None:
        """Abandon the photos in flight: their calls raise `WorkerError`, as do later ones."""
        if self._solver:
            self._solver.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_solver": None}

    def __copy__(self) -> Self:
        """A shield with the same solver."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy


def _load(settings: Settings, read: Callable[[str], bytes]) -> Solver:
    from dctshield.solver.models import Models
    from dctshield.solver.solver import Solver

    return Solver(Models(settings, read), settings.batch_size)
