"""The methods that the benchmarks of speed time, each in a process of its own."""

from __future__ import annotations

import dataclasses
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import mean
from typing import TypeVar

import torch
from torch import Tensor

from benchmarks import photos
from dctshield import Settings, Shield
from dctshield.devices import resolve_device
from dctshield.jpeg import codec
from dctshield.models.loading import load_vae
from dctshield.pixels import as_pixels

BASELINE_STEPS = 1000
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Timing:
    name: str
    step_seconds: float
    photo_seconds: float
    peak_gigabytes: float
    #: By photo; a baseline's come from `benchmarks.reference`.
    ratios: dict[str, float] | None = None


def peak_gigabytes(device: torch.device) -> float:
    """The most memory that this process has held on a device."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def seconds_each(action: Callable[[], object], count: int, device: torch.device) -> float:
    """The mean time of `action`, after one call that is not counted."""
    started = 0.0
    for repeats in (1, count):
        started = time.perf_counter()
        for _ in range(repeats):
            action()
        if device.type != "cpu":
            torch.accelerator.synchronize()
    return (time.perf_counter() - started) / count


def alone(function: Callable[..., T], *args: object) -> T:
    """Call it in a fresh process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def paper(settings: Settings, side: int) -> Timing:
    """The paper's loop, plainly: one photo at a time, stock fp32 diffusers."""
    image = _image(settings, side)
    alpha = codec.encode(image, 95)

    def decoded(deltas: list[Tensor]) -> Tensor:
        return codec.decode([a + d for a, d in zip(alpha, deltas, strict=True)], 95, (side, side))

    return _stock("paper", settings, [torch.zeros_like(a) for a in alpha], decoded, 1, 0.1)


def photoguard(settings: Settings, side: int) -> Timing:
    """PhotoGuard's encoder attack, likewise."""
    image = _image(settings, side)
    start = [torch.rand_like(image) * 32 - 16]
    return _stock("photoguard", settings, start, lambda d: (image + d[0]).clamp(0, 255), 16, 5)


def fast(settings: Settings, side: int) -> Timing:
    """The whole of `Shield.protect`, decoding, writing and checking included."""
    shield = Shield(settings)
    images = [photos.square(photos.load(name), side) for name in photos.BUNDLED]
    device = shield.solver.device
    if device.type != "cpu":
        images *= -(-shield.batch_size // len(images))
        photos.protect_all(shield, images)  # A worker captures its graphs once.
    started = time.perf_counter()
    results = photos.protect_all(shield, images)
    seconds = (time.perf_counter() - started) / len(images)
    form = shield.solver.models.encoders[0].form.name
    steps = mean(result.steps for result in results)
    return Timing(
        f"fast ({form}, {steps:g} steps, {min(shield.batch_size, len(images))} at a time)",
        sum(result.seconds for result in results) / steps / len(images),
        seconds,
        peak_gigabytes(device),
        {name: result.latent_ratio for name, result in zip(photos.BUNDLED, results, strict=False)},
    )


def _image(settings: Settings, side: int) -> Tensor:
    pixels = as_pixels(photos.square(photos.load(photos.BUNDLED[0]), side))
    image = torch.tensor(pixels, device=resolve_device(settings.device)).permute(2, 0, 1)
    return image[None].float().contiguous()


def _stock(
    name: str,
    settings: Settings,
    deltas: list[Tensor],
    image_of: Callable[[list[Tensor]], Tensor],
    bound: float,
    step_size: float,
) -> Timing:
    device, side = deltas[0].device, image_of(deltas).shape[-1]
    vae = load_vae(settings.families[0].model).to(device)
    deltas = [delta.requires_grad_() for delta in deltas]

    def step() -> None:
        inputs = (image_of(deltas) / 127.5 - 1).contiguous()
        gradients = torch.autograd.grad(vae.encode(inputs).latent_dist.mean.norm(), deltas)
        with torch.no_grad():
            for delta, gradient in zip(deltas, gradients, strict=True):
                delta.sub_(step_size * gradient.sign()).clamp_(-bound, bound)

    seconds = seconds_each(step, 4 if device.type == "cpu" and side >= 256 else 20, device)
    return Timing(name, seconds, seconds * BASELINE_STEPS, peak_gigabytes(device))
