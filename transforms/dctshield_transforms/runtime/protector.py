"""Protecting one photo's bytes with the process's decoders and its shared model."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Iterator

import numpy as np

from dctshield import PhotoError, Protected, Settings, Shield, WorkerError
from dctshield.photos import Photo, read_photo
from dctshield.renditions import Rendition
from dctshield.settings import MODEL_FIELDS
from dctshield.shield import Progress
from dctshield_transforms.runtime.decoders import DECODE_TIMEOUT, sample_photo
from dctshield_transforms.runtime.model import Model
from dctshield_transforms.runtime.process import Runtime
from dctshield_transforms.runtime.progress import Reporter
from dctshield_transforms.storage import Store

#: `Shield` itself, or anything that is called like it and that a worker can import.
MakeShield = Callable[..., Shield]

_SOLVER_KINDS = ("internal", "non_finite", "out_of_memory")
# Failures that the solver is allowed after a success before it is tested again.
_TRUST = 16

_log = logging.getLogger(__name__)


class Protector:
    """Loads the model at the first photo that needs it, unless another transform has done so."""

    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        store: Store,
        *,
        shield: MakeShield = Shield,
        decode_timeout: float = DECODE_TIMEOUT,
        reporter: Reporter | None = None,
    ) -> None:
        self.runtime = runtime
        # Transforms that agree in these share a model. Every other setting applies to each photo.
        model = tuple(getattr(settings, name) for name in MODEL_FIELDS)
        self.model: Model[Shield] = runtime.once((shield, model), Model)
        self._settings, self._decode_timeout = settings, decode_timeout
        self._make_shield = functools.partial(shield, settings, read=store.read)
        self._reporter = reporter or Reporter()
        self._probing = threading.Lock()
        self._trust = 0

    def decoded(
        self,
        data: bytes,
        mask: bytes | None = None,
        preset: str | None = None,
        sidecar: bytes | None = None,
    ) -> contextlib.AbstractContextManager[Photo]:
        """The decoded photo, for the length of a `with` block. This loads no model."""
        settings = self._settings.with_preset(preset)
        return self.runtime.decoded(data, mask, settings, self._decode_timeout, sidecar)

    def protect(
        self, data: bytes, mask: bytes | None = None, sidecar: bytes | None = None
    ) -> Protected:
        """Decode and solve. Raises `PhotoError`, or `WorkerError` if any photo would fail."""
        with self.decoded(data, mask, sidecar=sidecar) as photo:
            return (
                photo.earlier
                if photo.earlier and not self._settings.renditions
                else self.solve(photo)
            )

    def solve(self, photo: Photo, preset: str | None = None, name: str = "") -> Protected:
        """Protect a photo from `decoded`, with all its renditions.

        A local run's progress shows it under `name`.
        """
        return self._solved(
            photo,
            preset,
            name,
            lambda shield, progress: shield.protect(photo, preset=preset, progress=progress),
        )

    def solve_file(
        self, photo: Photo, rendition: Rendition | None, preset: str | None = None, name: str = ""
    ) -> Protected:
        """Like `solve`, but for one rendition, or with None for the main file alone.

        A main file that was protected already is copied through, without loading the model.
        """

        def work(shield: Shield, progress: Progress) -> Protected:
            if rendition:
                return shield.file(photo, rendition, preset, progress)
            shield.settings = dataclasses.replace(shield.settings, renditions=())
            return shield.protect(photo, preset=preset, progress=progress)

        return (None if rendition else photo.earlier) or self._solved(photo, preset, name, work)

    def abandon(self, cause: str) -> None:
        """Give up the photos at the solver, and solve no more."""
        self.model.failure = self.model.failure or cause
        if self.model.loaded:
            self.model.loaded.close()

    def _solved(
        self,
        photo: Photo,
        preset: str | None,
        name: str,
        work: Callable[[Shield, Progress], Protected],
    ) -> Protected:
        shield = self._shield()
        try:
            with self._sorted_faults(), self._reporter.solving(name) as progress:
                self._reporter.expect(shield.form, lambda: shield.estimate(photo.size, preset))
                progress(0, 0)  # The solver says how many steps it plans, if it takes any.
                result = work(shield, progress)
        except PhotoError as error:
            if error.kind in _SOLVER_KINDS:
                self._probe(shield, error)
            raise
        self._trust = _TRUST
        # With the encoder's form in every row, the run file shows a fallback to a slow one.
        return dataclasses.replace(result, device=shield.form)

    def _shield(self) -> Shield:
        shield = copy.copy(self.model.get(self._load))
        shield.settings = self._settings
        return shield

    def _load(self) -> Shield:
        with self._reporter.loading():
            shield = self._make_shield()
        self.runtime.feed(shield.batch_size, own_memory=shield.form.startswith("cuda"))
        return shield

    @contextlib.contextmanager
    def _sorted_faults(self) -> Iterator[None]:
        """Let only a `PhotoError` or a `WorkerError` out."""
        try:
            yield
        except PhotoError:
            raise
        except WorkerError as error:
            # Photos that `abandon` cut short give its cause, whichever of them is heard first.
            raise WorkerError(self.model.failure or str(error)) from error
        except Exception as error:
            _log.warning("Protecting a photo raised an unexpected error.", exc_info=True)
            raise PhotoError("internal", f"protecting raised {error!r}") from error

    def _probe(self, shield: Shield, error: PhotoError) -> None:
        """Raise `WorkerError` if a sound photo fails too, since the fault is then the solver's."""
        with self._probing:
            self._trust -= 1
            # A non-finite loss is held against the photo for good, so it is always checked.
            if self._trust >= 0 and error.kind != "non_finite":
                return
            try:
                photo = read_photo(sample_photo(), Settings())
                whole = np.ones(photo.pixels.shape[:2], bool)
                with self._sorted_faults():
                    shield.protect(dataclasses.replace(photo, mask=whole))
            except PhotoError as again:
                raise WorkerError(f"even a small, sound photo fails: {again}") from again
            self._trust = _TRUST
