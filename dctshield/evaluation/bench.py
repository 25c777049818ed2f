"""One photo through every experiment of a protocol."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dctshield import devices
from dctshield.errors import PhotoError, WorkerError
from dctshield.evaluation import choices
from dctshield.evaluation.editors import load_editor
from dctshield.evaluation.methods import load_method
from dctshield.evaluation.metrics import Metrics, Seen
from dctshield.evaluation.models import Models
from dctshield.evaluation.protocol import Method, Protocol
from dctshield.evaluation.purifiers import load_purifier
from dctshield.evaluation.rows import FAILED, SKIPPED, Row
from dctshield.evaluation.scene import Scene, as_tensor
from dctshield.photos import Photo
from dctshield.pixels import as_image
from dctshield.settings import MIN_SIDE
from dctshield.solver.memory import out_of_memory
from dctshield.solver.objectives import energy

log = logging.getLogger(__name__)

#: Gets what is being done, with its steps done and planned.
OnStep = Callable[[str, int, int], None]


class Bench:
    """Loads every model of a protocol at once, so that a missing one shows before any work.

    It takes one photo at a time: diffusers' pipelines keep state between steps.
    """

    def __init__(
        self, protocol: Protocol, read: Callable[[str], bytes] = lambda p: Path(p).read_bytes()
    ) -> None:
        self.protocol = protocol
        models = Models(protocol, read)
        self.device, self.encoder = models.device, models.encoder
        self.editors = {c.label: load_editor(c, models) for c in protocol.editors}
        self.purifiers = {c.label: load_purifier(c, models) for c in protocol.purifiers}
        self.methods = {m.label: load_method(m, models) for m in protocol.methods}
        self.metrics = Metrics(models)

    def evaluate(
        self, photo: Photo, prompt: str = "", progress: OnStep = lambda *_: None
    ) -> list[Row]:
        """The photo's rows. A fault fails only the experiments that it touches.

        Raises `WorkerError` for one that would hit every photo.
        """
        prompt = prompt.strip() or self.protocol.options.prompt
        row = Row(prompt=prompt, masked=photo.mask is not None)
        rows: list[Row] = []
        with _failing_alone(row, rows):
            _Trial(self, self._scene(photo, prompt), row, rows, progress).run()
        return rows

    def _scene(self, photo: Photo, prompt: str) -> Scene:
        short, square = min(photo.size), self.protocol.square
        if short < MIN_SIDE:
            raise PhotoError("too_small", f"an evaluation needs {MIN_SIDE} pixels a side")
        # Cut as an array, since Pillow's `crop` refuses the largest photos.
        left, top = ((side - short) // 2 for side in photo.size)
        part = np.s_[top : top + short, left : left + short] if square else np.s_[:, :]
        mask = None if photo.mask is None else Image.fromarray(photo.mask[part]).convert("L")
        digest = hashlib.sha256(photo.pixels.tobytes()).digest()
        seed = int.from_bytes(digest[:7]) + self.protocol.options.seed
        scene = Scene(as_image(photo.pixels[part]), mask, prompt, seed)
        if square and short > self.protocol.side:
            scene = scene.resized((self.protocol.side, self.protocol.side))
        if scene.mask and not scene.mask.getbbox():
            raise PhotoError("mask_empty", "none of the subject is in the central square")
        return scene


class _Trial:
    """Holds the clean photo's edits, with which those of every method are compared."""

    def __init__(
        self,
        bench: Bench,
        clean: Scene,
        row: Row,
        rows: list[Row],
        progress: OnStep,
    ) -> None:
        self._bench, self._clean, self._progress = bench, clean, progress
        self._row, self._rows = row, rows
        self._editors: list[choices.Choice] = []
        #: By purifier and editor: the clean edit, and the norm of the latent that it came from.
        self._references: dict[tuple[str, str], tuple[Seen, Tensor]] = {}

    def run(self) -> None:
        protocol, masked = self._bench.protocol, self._row.masked
        for editor in protocol.editors:
            if editor.name == choices.INPAINT and not masked:
                self._skip(editor=editor.label)
            elif editor.name != choices.ROUND_TRIP and not self._clean.prompt:
                message = f"{editor.name} needs a prompt: add a column prompt, or give --prompt"
                raise PhotoError("prompt_required", message)
            else:
                self._editors.append(editor)
        for row, edit, norm in self._edits(self._row, self._clean, list(self._bench.purifiers)):
            self._references[row.purifier or "", row.editor or ""] = edit, norm
        if not self._references:
            return
        source = self._bench.metrics.look(self._clean.image.convert("RGB"))
        for method in protocol.methods:
            if method.needs_mask and not masked:
                self._skip(method=method.label)
                continue
            row = dataclasses.replace(self._row, method=method.label)
            with _failing_alone(row, self._rows):
                self._try(method, row, source)

    def _try(self, method: Method, row: Row, source: Seen) -> None:
        metrics, started = self._bench.metrics, time.monotonic()
        protect = self._bench.methods[method.label]
        protected = protect(self._clean, functools.partial(self._progress, method.label))
        purifiers = [
            purifier
            for purifier in dict.fromkeys(purifier for purifier, _ in self._references)
            if purifier == choices.NO_PURIFIER or not method.swept
        ]
        for variant, image in (
            (dataclasses.replace(row, seconds=time.monotonic() - started), protected),
            (dataclasses.replace(row, control=True), self._clean.control(protected)),
        ):
            self._rows.append(metrics.compare(variant, source, metrics.look(image.convert("RGB"))))
            untimed = dataclasses.replace(variant, seconds=None)
            for edited, edit, norm in self._edits(untimed, self._clean.showing(image), purifiers):
                if found := self._references.get((edited.purifier or "", edited.editor or "")):
                    ratio = float(norm / found[1])
                    self._rows.append(metrics.compare(edited, found[0], edit, latent_ratio=ratio))

    def _edits(
        self, row: Row, scene: Scene, purifiers: list[str]
    ) -> list[tuple[Row, Seen, Tensor]]:
        """The scene's edits after each purifier. Clean and protected take this same way."""
        bench, edits = self._bench, []
        scene = scene.showing(scene.image.convert("RGB"))
        subject = f"{'the control for ' * row.control}{row.method or 'the clean photo'}"
        for done, purifier in enumerate(purifiers if self._editors else ()):
            self._progress(f"editing {subject}", done + 1, len(purifiers))
            with _failing_alone(dataclasses.replace(row, purifier=purifier), self._rows):
                given = bench.purifiers[purifier](scene).fitted(bench.protocol.edit_side)
                latent = bench.encoder(as_tensor(given.image, bench.device))[0]
                norm = energy(latent, given.subject(bench.device)[0, 0]).sqrt()
                for editor in self._editors:
                    edited = dataclasses.replace(row, purifier=purifier, editor=editor.label)
                    prompt = "" if editor.name == choices.ROUND_TRIP else scene.prompt
                    with _failing_alone(edited, self._rows):
                        image = bench.editors[editor.label](given)
                        edits.append((edited, bench.metrics.look(image, prompt), norm))
        return edits

    def _skip(self, method: str | None = None, editor: str | None = None) -> None:
        self._rows.append(
            dataclasses.replace(
                self._row,
                method=method,
                editor=editor,
                status=SKIPPED,
                error_kind="mask_required",
                error=f"{method or editor} needs a mask",
            )
        )


@contextlib.contextmanager
def _failing_alone(row: Row, rows: list[Row]) -> Iterator[None]:
    """Turn a fault into a failed `row`, unless no other photo could succeed either."""
    try:
        yield
    except WorkerError:
        raise
    except Exception as error:
        if isinstance(error, PhotoError):
            fault = error
        elif devices.is_out_of_memory(error):
            fault = out_of_memory("the device's")
            torch.cuda.empty_cache()
        elif devices.is_device_fault(error):
            raise WorkerError(f"the device failed: {error}") from error
        else:
            log.warning("An experiment raised an unexpected error.", exc_info=True)
            fault = PhotoError("internal", repr(error))
        rows.append(
            dataclasses.replace(row, status=FAILED, error_kind=fault.kind, error=fault.message)
        )
