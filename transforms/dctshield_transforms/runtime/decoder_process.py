"""The child process that decodes photos: pickled requests on stdin, pickled answers on stdout."""

from __future__ import annotations

import faulthandler
import os
import pickle
import sys

from dctshield.errors import PhotoError
from dctshield.photos import read_photo


def serve() -> None:
    """Answer until stdin closes, as it does however the parent ends."""
    # Image libraries print; only answers may reach the pipe.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with open(os.devnull, "w") as nowhere:
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            data, settings, mask, timeout = pickle.load(sys.stdin.buffer)
            # This watchdog needs no interpreter lock, and outlives a parent that was killed.
            faulthandler.dump_traceback_later(timeout, exit=True, file=nowhere)
            answer: object
            try:
                answer = read_photo(data, settings, mask)
            except PhotoError as error:
                answer = error
            except MemoryError:
                answer = PhotoError("out_of_memory", "not enough memory to decode the photo")
            except Exception as error:
                answer = PhotoError("internal", f"decoding raised {error!r}")
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
            del data, mask, answer


if __name__ == "__main__":
    serve()
