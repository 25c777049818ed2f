"""How much of a device's memory one pass through a VAE may take."""

from __future__ import annotations

import logging
import math

import torch

from dctshield import devices
from dctshield.errors import PhotoError

log = logging.getLogger(__name__)

MAX_TILE = 1024
MIN_TILE = 64
#: The most that a pass takes where the VAE shares main memory, so that 8 GB of it suffice.
_SHARED_BYTES = 4.05e9


def tile_side(memory: float, bytes_per_pixel: int) -> int:
    """The side of the largest square that fits in `memory` bytes. The smallest always counts."""
    return max(MIN_TILE, min(MAX_TILE, math.isqrt(int(memory // bytes_per_pixel))))


class PassMemory:
    """The `bytes` that a pass may take. They are halved each time that the device runs out.

    `bytes_per_pixel` is what a gradient pass through the largest encoder takes.
    """

    def __init__(self, device: torch.device, bytes_per_pixel: int) -> None:
        self._smallest, self.tile = (side**2 * bytes_per_pixel for side in (MIN_TILE, MAX_TILE))
        free = devices.free_memory(device)
        # On CUDA the graphs keep a second set of activations, and the photos are there too.
        most = 0.4 * free if device.type == "cuda" else min(self.tile, 0.7 * free, _SHARED_BYTES)
        #: At 0, passes take the smallest tiles one at a time.
        self.bytes = self._most = max(most, self._smallest)

    def halve(self, failed: float) -> bool:
        """After a pass of `failed` bytes did not fit. Returns whether a smaller one is possible."""
        if not self.bytes:
            return False
        half = min(failed, self.bytes) / 2
        self.bytes = half if half >= self._smallest else 0
        megabytes = max(half, self._smallest) / 1e6
        log.warning("Out of memory; going on with passes of up to %.0f MB", megabytes)
        return True

    def restore(self) -> None:
        """Small tiles protect less, so each photo tries whole views again."""
        self.bytes = max(self.bytes, min(self._most, self.tile))


def out_of_memory(where: str) -> PhotoError:
    """The error for a photo that does not fit even in the smallest tiles."""
    return PhotoError(
        "out_of_memory", f"the photo does not fit in {where} memory; shrink it with --max-side"
    )
