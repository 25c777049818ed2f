"""Cheaper forms of an encoder. Each is used only after its gradient has matched the plain one."""

from __future__ import annotations

import copy
import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dctshield.models.lean import make_lean
from dctshield.models.winograd import WinogradConv

log = logging.getLogger(__name__)

Forward = Callable[[Tensor], Tensor]

_MIN_COSINE = 0.95
_NORM_TOLERANCE = 0.01
_USES_BEFORE_CAPTURE = 16
_MAX_GRAPHS = 8


@dataclasses.dataclass(frozen=True)
class Variant:
    """One way to run an encoder."""

    name: str
    dtype: torch.dtype
    #: For measuring, where a compiled form would be compiled again for `no_grad`.
    eager: Forward
    #: For gradient passes.
    forward: Forward
    #: Activations that a gradient pass holds at its peak, for each pixel and first-layer channel.
    held_values: int = 28


def plain(model: nn.Module) -> Variant:
    """The encoder as diffusers ships it."""
    return Variant("plain fp32", torch.float32, model, model)


def tuned(model: nn.Module, device: torch.device) -> Variant:
    """The fastest variant that agrees with `model`, which is on `device` in fp32."""
    probe = _probe(device)
    expected = _response(plain(model), probe)
    for name, build in _candidates(model, device):
        try:
            variant = build()
            _compare(_response(variant, probe), expected)
        except Exception as error:  # Compilers fail in too many ways to list.
            log.warning("The encoder cannot run as %s, and falls back: %s", name, error)
        else:
            return variant
    return plain(model)


def _candidates(model: nn.Module, device: torch.device) -> Iterator[tuple[str, Callable[[], Any]]]:
    dtype = _half_precision(device)
    if dtype is not None:
        if device.type == "cuda":
            yield f"compiled {dtype}", lambda: compiled(model, dtype, graphs=True)
        yield str(dtype), lambda: halved(model, dtype)
    if device.type == "cpu":
        yield "Winograd fp32", lambda: winograd(model)


def _half_precision(device: torch.device) -> torch.dtype | None:
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
        return torch.bfloat16 if native else torch.float16
    if device.type == "mps":
        return torch.float16
    native = torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else None


def halved(model: nn.Module, dtype: torch.dtype, *, lean: bool = True) -> Variant:
    """A channels-last copy with 16-bit weights and activations."""
    half = copy.deepcopy(model).to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    variant = Variant(str(dtype).removeprefix("torch."), dtype, half, half)
    return _leaner(variant, half) if next(half.parameters()).is_cpu and lean else variant


def compiled(model: nn.Module, dtype: torch.dtype, *, graphs: bool, **options: Any) -> Variant:
    """`halved` with GroupNorm and SiLU fused, compiled for all shapes at once."""
    half = halved(model, dtype, lean=False)
    forward: Forward = torch.compile(half.forward, dynamic=True, **options)
    forward = _Guarded(_Graphed(forward) if graphs else forward, half.eager)
    return dataclasses.replace(half, name=f"compiled {half.name}", forward=forward)


def winograd(model: nn.Module) -> Variant:
    """A channels-last copy whose 3×3 weights are transformed once, ahead of all passes."""
    fast = copy.deepcopy(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for parent in list(fast.modules()):
        for name, child in parent.named_children():
            if WinogradConv.suits(child):
                setattr(parent, name, WinogradConv(child))
    return _leaner(Variant("Winograd fp32", torch.float32, fast, fast), fast)


def _leaner(variant: Variant, model: nn.Module) -> Variant:
    make_lean(model)
    return dataclasses.replace(variant, held_values=10)


class _Guarded:
    """Runs eagerly from the moment that a new shape fails to compile."""

    def __init__(self, forward: Forward, eager: Forward) -> None:
        self._forward, self._eager = forward, eager
        self._worked = False

    def __call__(self, images: Tensor) -> Tensor:
        try:
            latents = self._forward(images)
        except torch._dynamo.exc.TorchDynamoException as error:
            if not self._worked:
                raise
            log.warning("Compiling the encoder failed, so it runs eagerly from now on: %s", error)
            self._forward = self._eager
            return self._eager(images)
        self._worked = True
        return latents


class _Graphed:
    """Replays CUDA graphs for the few shapes that keep coming back.

    The graphs share one memory pool, which is safe because each forward pass is followed by its
    own backward pass before any other begins.
    """

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._uses: Counter[torch.Size] = Counter()
        self._graphs: dict[torch.Size, Forward] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, images: Tensor) -> Tensor:
        if len(self._graphs) < _MAX_GRAPHS:
            self._uses[images.shape] += 1
            if self._uses[images.shape] == _USES_BEFORE_CAPTURE:
                self._graphs[images.shape] = self._capture(images.detach())
        return self._graphs.get(images.shape, self._forward)(images)

    def _capture(self, images: Tensor) -> Forward:
        direct = Variant("direct", images.dtype, self._forward, self._forward)
        try:
            graph: Any = torch.cuda.make_graphed_callables(
                lambda x: self._forward(x), (images.clone().requires_grad_(),), pool=self._pool
            )
            replayed = dataclasses.replace(direct, forward=graph)
            _compare(_response(replayed, images), _response(direct, images))
        except RuntimeError as error:
            log.warning("No CUDA graph for shape %s: %s", tuple(images.shape), error)
            return self._forward
        return graph


def _probe(device: torch.device) -> Tensor:
    """Images with a photo's mix of smooth shapes and grain, the same on every call."""
    generator = torch.Generator().manual_seed(0)
    count, size = (1, (32, 40)) if device.type == "cpu" else (2, (192, 256))
    shapes = functional.interpolate(
        torch.rand(count, 3, 4, 5, generator=generator) * 1.6 - 0.8, size, mode="bilinear"
    )
    return (shapes + 0.05 * torch.randn(shapes.shape, generator=generator)).to(device)


def _response(variant: Variant, images: Tensor) -> tuple[Tensor, Tensor]:
    """The latent's norm and its gradient."""
    inputs = images.to(variant.dtype, memory_format=torch.channels_last, copy=True)
    with torch.enable_grad():
        latents = variant.forward(inputs.requires_grad_()).float()
        (gradient,) = torch.autograd.grad(latents.square().sum() / 2, inputs)
    return latents.detach().norm(), gradient.float().flatten().clone()


def _compare(found: tuple[Tensor, Tensor], expected: tuple[Tensor, Tensor]) -> None:
    error = abs(float(found[0] / expected[0]) - 1)
    cosine = float(functional.cosine_similarity(found[1], expected[1], dim=0))
    if not (error <= _NORM_TOLERANCE and cosine >= _MIN_COSINE):
        raise RuntimeError(
            f"it disagrees with the plain encoder (latent norm off by {error:.1%}, "
            f"gradient cosine {cosine:.3f})"
        )
