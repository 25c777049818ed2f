"""Finding this machine's GPUs, so that a local run can give each a worker process."""

from __future__ import annotations

import ctypes
import os


def gpus_for(device: str) -> list[str]:
    """The GPUs that the setting `device` leaves to choose from, as CUDA_VISIBLE_DEVICES names them.

    `auto` and `cuda` leave all that are visible. `cpu` and `cuda:1` leave no choice, so give none.
    """
    # Importing torch takes seconds, which a machine without NVIDIA's driver is spared.
    if device not in ("auto", "cuda") or not _has_driver():
        return []
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [name.strip() for name in visible.split(",")][:count]
    return [str(index) for index in range(count)]


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
