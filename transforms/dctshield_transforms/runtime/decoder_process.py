"""The child process that decodes photos. Its standard input is a socket to the worker."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import socket
from typing import Any, TextIO

from dctshield.errors import PhotoError
from dctshield.photos import Photo, read_photo
from dctshield_transforms.runtime.channel import receive, send


def serve() -> None:
    """Answer until the socket closes, as it does however the parent ends."""
    with (
        socket.socket(fileno=0) as worker,
        open(os.devnull, "w") as nowhere,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        while True:
            send(worker, _answer(nowhere, *receive(worker)))


def _answer(nowhere: TextIO, arguments: tuple[Any, ...], timeout: float) -> Photo | PhotoError:
    # This watchdog needs no interpreter lock, and outlives a parent that was killed.
    faulthandler.dump_traceback_later(timeout, exit=True, file=nowhere)
    try:
        return read_photo(*arguments)
    except PhotoError as error:
        return error
    except MemoryError:
        return PhotoError("out_of_memory", "not enough memory to decode the photo")
    except Exception as error:
        return PhotoError("internal", f"decoding raised {error!r}")
    finally:
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    serve()
