"""Decoding in child processes, so that a file which crashes or hangs a decoder fails alone."""

from __future__ import annotations

import contextlib
import io
import os
import queue
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from PIL import Image

from dctshield import PhotoError, Settings, WorkerError
from dctshield.options import positive
from dctshield.photos import Photo
from dctshield_transforms.runtime.channel import receive, send

# A fresh interpreter: a fork would inherit gcsfs's threads, and multiprocessing's spawn would run
# the user's script again.
COMMAND = [sys.executable, "-P", "-m", "dctshield_transforms.runtime.decoder_process"]

#: Seconds that a photo may take to decode, unless the user says otherwise.
DECODE_TIMEOUT = 300.0
TIMEOUT_LIMIT = positive(86_400)

_START_SECONDS = 300
_KILLED = -9
_STDERR = 2


def sample_photo() -> bytes:
    """A small, sound photo. A worker that fails on it would fail on any."""
    buffer = io.BytesIO()
    detail = Image.effect_mandelbrot((32, 32), (-2, -1.5, 1, 1.5), 20)
    detail.convert("RGB").save(buffer, "JPEG")
    return buffer.getvalue()


class Decoder:
    """One child process, started at its first photo and again after it dies."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def read(
        self,
        data: bytes,
        settings: Settings,
        mask: bytes | None = None,
        timeout: float = DECODE_TIMEOUT,
        sidecar: bytes | None = None,
    ) -> Photo:
        """`read_photo`, in the child. A crash counts only if a fresh child repeats it."""
        arguments = (data, settings, mask, sidecar)
        try:
            return self._read_once(arguments, timeout)
        except PhotoError as error:
            if error.kind != "decoder_crashed":
                raise
        return self._read_once(arguments, timeout)

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with self._channel, child:
                child.kill()

    def _read_once(self, arguments: tuple[Any, ...], timeout: float) -> Photo:
        if self._child is None or self._child.poll() is not None:
            self._start()
        return self._ask(arguments, timeout)

    def _start(self) -> None:
        self.close()
        self._channel, far_end = socket.socketpair()
        for end in (self._channel, far_end):
            end.setblocking(True)  # The host program may have set a default time-out.
        with far_end:
            self._child = subprocess.Popen(
                COMMAND,
                stdin=far_end.fileno(),
                stdout=_STDERR,  # Image libraries print, and our own stdout may be JSON.
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                # Out of the terminal's reach: Ctrl-C must not look like a crash of the decoder.
                start_new_session=True,
            )
        try:
            self._ask((sample_photo(), Settings()), _START_SECONDS)
        except PhotoError as error:
            raise WorkerError(f"the decoder fails even on a sound photo: {error}") from error

    def _ask(self, arguments: tuple[Any, ...], timeout: float) -> Photo:
        child = self._child
        assert child
        started = time.monotonic()
        try:
            send(self._channel, (arguments, timeout))
            answer: Photo | PhotoError = receive(self._channel)
        except (ConnectionError, EOFError):
            answer = _cause_of_death(child.wait(), time.monotonic() - started, timeout)
            self.close()
        if isinstance(answer, PhotoError):
            raise answer
        return answer


def _cause_of_death(status: int, seconds: float, timeout: float) -> PhotoError:
    if status == _KILLED:
        return PhotoError("out_of_memory", "the system killed the decoder, most likely for memory")
    if seconds >= timeout:
        message = f"decoding took more than {timeout:g} s; --decode-timeout raises the limit"
        return PhotoError("decoder_timeout", message)
    return PhotoError("decoder_crashed", f"the file crashed its decoder (exit status {status})")


class Decoders:
    """A few decoders, lent to one thread at a time."""

    def __init__(self, count: int) -> None:
        self._all = [Decoder() for _ in range(count)]
        # Last in, first out, so that a light load starts few processes.
        self._idle: queue.LifoQueue[Decoder] = queue.LifoQueue()
        for decoder in self._all:
            self._idle.put(decoder)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Decoder]:
        decoder = self._idle.get()
        try:
            yield decoder
        finally:
            self._idle.put(decoder)

    def close(self) -> None:
        for decoder in self._all:
            decoder.close()
