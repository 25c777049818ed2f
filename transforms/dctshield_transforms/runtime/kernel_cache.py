"""Keeps what Triton has compiled where a restarted container finds it.

Dataflow keeps one folder across restarts, but allows nothing in it to be executed, and Triton's
cache holds shared libraries. So that folder cannot be the cache itself. The worker image names this
class as Triton's "remote" cache instead, and Triton copies what it needs from here to its own.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from triton.runtime.cache import RemoteCacheBackend

from dctshield_transforms.storage import StorageError, Store

#: Outside a Beam runner, mount a volume here.
VOLUME = "/var/cache/dctshield"


class KernelCache(RemoteCacheBackend):
    """The files of one compilation. A cache that cannot be used costs time, and nothing else."""

    def __init__(self, key: str) -> None:
        # Beam's container entry point sets this variable to the folder that the runner keeps.
        self._folder = f"{os.environ.get('SEMI_PERSISTENT_DIRECTORY', VOLUME)}/triton/{key}"

    def get(self, filenames: Iterable[str]) -> dict[str, bytes]:
        try:
            return {name: Store().read(f"{self._folder}/{name}") for name in filenames}
        except StorageError:
            return {}

    def put(self, filename: str, data: bytes) -> None:
        with contextlib.suppress(StorageError):
            Store().write(f"{self._folder}/{filename}", data)
