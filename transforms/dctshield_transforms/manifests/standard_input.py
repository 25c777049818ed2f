"""Standard input as a manifest. A pipe can be read once, and a run reads its input twice."""

from __future__ import annotations

import dataclasses
import functools
import os
import shutil
import sys
import tempfile
from typing import IO

from dctshield_transforms.manifests.input import STDIN, Input


def with_standard_input(source: Input) -> Input:
    """`source`, with a copy of standard input that this machine's workers can open."""
    if STDIN not in source.locations or source.stdin_copy:
        return source
    name = _copy(sys.stdin.buffer).name
    path = f"/proc/{os.getpid()}/fd/{name}" if isinstance(name, int) else name
    return dataclasses.replace(source, stdin_copy=path)


@functools.cache
def _copy(stream: IO[bytes]) -> IO[bytes]:
    """Stays open until the process ends. On Linux it has no name, so not even a kill leaves it."""
    make = tempfile.TemporaryFile if sys.platform == "linux" else tempfile.NamedTemporaryFile
    file = make(prefix="dctshield-")
    shutil.copyfileobj(stream, file)
    file.flush()
    return file
