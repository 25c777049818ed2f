"""Choosing a device, and telling its faults apart."""

from __future__ import annotations

import os

import torch

from dctshield.errors import SettingsError
from dctshield.memory import available_memory


def resolve_device(name: str) -> torch.device:
    """The device that a setting names. Only `auto` may fall back to the CPU."""
    present = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        return torch.device(next(kind for kind, count in present.items() if count))
    device = torch.device(name)
    if (device.index or 0) >= present[device.type]:
        raise SettingsError(
            f"device {name} was asked for, but torch {torch.__version__} finds "
            f"{present[device.type]} {device.type.upper()} devices here; check the driver and "
            "the torch build, or choose the device cpu"
        )
    return device


def describe(device: torch.device) -> str:
    """The device as a results row names it."""
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return device.type


def interprets_triton() -> bool:
    """Whether Triton has been told to run its kernels in Python, which needs no GPU."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def half_precisions(device: torch.device) -> tuple[str, ...]:
    """The 16-bit types in which a device is faster than in fp32."""
    if device.type == "cuda":
        return ("float16", *["bfloat16"] * (torch.cuda.get_device_capability(device) >= (8, 0)))
    if device.type == "mps":
        return ("float16",)
    # These are torch's private names, so a release without them costs speed and no more.
    tests = ("_is_amx_tile_supported", "_is_avx512_bf16_supported")
    return ("bfloat16",) * any(getattr(torch.cpu, name, bool)() for name in tests)


def seeded(device: torch.device, seed: int) -> torch.Generator:
    """A random generator for tensors on `device`."""
    return torch.Generator(device).manual_seed(seed)


def free_memory(device: torch.device) -> int:
    """Bytes that this process could still take on the device."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return available_memory()


def is_out_of_memory(error: BaseException) -> bool:
    """Whether less work at a time might succeed. The CPU and MPS raise plain `RuntimeError`."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    )


def is_device_fault(error: BaseException) -> bool:
    """Whether the accelerator itself has failed, after which no call to it can be trusted."""
    phrases = ("CUDA error", "CUDA driver error", "cuDNN error", "CUBLAS_STATUS")
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
