"""Cheaper forms of an encoder. Each is used only after its gradient has matched the plain one."""

from __future__ import annotations

import copy
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dctshield import devices
from dctshield.models.forms import Form, compare, response
from dctshield.models.graphs import Graphs
from dctshield.models.lean import make_lean
from dctshield.models.winograd import WinogradConv

log = logging.getLogger(__name__)


def plain(model: nn.Module) -> Form:
    """The encoder as diffusers ships it."""
    return Form("plain fp32", torch.float32, model, model)


def tuned(model: nn.Module, device: torch.device, precisions: Sequence[str]) -> Form:
    """The fastest form that agrees with `model`, which is on `device` in fp32."""
    # A batch of one is compiled apart from all larger ones.
    probes = [_probe(count, device) for count in ((1,) if device.type == "cpu" else (2, 1))]
    expected = [response(model, probe) for probe in probes]
    for name, build in _candidates(model, device, precisions):
        try:
            form = build()
            for probe, wanted in zip(probes, expected, strict=True):
                compare(response(form.forward, probe.to(form.dtype)), wanted)
        except Exception as error:  # Compilers fail in too many ways to list.
            if devices.is_device_fault(error):
                raise
            log.warning("The encoder cannot run as %s, and falls back: %s", name, error)
        else:
            return form
    return plain(model)


def _candidates(
    model: nn.Module, device: torch.device, precisions: Sequence[str]
) -> Iterator[tuple[str, Callable[[], Form]]]:
    """In order of speed. The 16-bit types are equally fast, and come in the family's order."""
    native = [name for name in precisions if name in devices.half_precisions(device)]
    for name in native if device.type == "cuda" else ():
        build = functools.partial(compiled, model, getattr(torch, name), graphs=True)
        yield f"compiled {name}", build
    for name in native:
        yield name, functools.partial(halved, model, getattr(torch, name))
    if device.type == "cpu":
        yield "Winograd fp32", functools.partial(winograd, model)


def halved(model: nn.Module, dtype: torch.dtype, *, lean: bool = True) -> Form:
    """A channels-last copy with 16-bit weights and activations."""
    half = copy.deepcopy(model).to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    form = Form(str(dtype).removeprefix("torch."), dtype, half, half)
    return _leaner(form, half) if next(half.parameters()).is_cpu and lean else form


def compiled(model: nn.Module, dtype: torch.dtype, *, graphs: bool, **options: Any) -> Form:
    """`halved` with GroupNorm and SiLU fused, compiled for all shapes at once."""
    half = halved(model, dtype, lean=False)
    # With dynamic shapes Inductor would otherwise leave convolutions in NCHW.
    options = options or {"options": {"force_layout_optimization": True}}
    forward = torch.compile(half.forward, dynamic=True, **options)
    return dataclasses.replace(
        half,
        name=f"compiled {half.name}",
        forward=Graphs(forward) if graphs else forward,
        fallback=half,
    )


def winograd(model: nn.Module) -> Form:
    """A channels-last copy whose 3×3 weights are transformed once, ahead of all passes."""
    fast = copy.deepcopy(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for parent in list(fast.modules()):
        for name, child in parent.named_children():
            if WinogradConv.suits(child):
                setattr(parent, name, WinogradConv(child))
    return _leaner(Form("Winograd fp32", torch.float32, fast, fast), fast)


def _leaner(form: Form, model: nn.Module) -> Form:
    widths = [layer.num_channels for layer in model.modules() if isinstance(layer, nn.GroupNorm)]
    if widths and max(widths) < 64:  # So narrow an encoder would lose time, and save nothing.
        return form
    make_lean(model)
    return dataclasses.replace(form, held_values=10) if widths else form


def _probe(count: int, device: torch.device) -> Tensor:
    """Images with a photo's shading, edges and grain, the same on every call."""
    generator = torch.Generator().manual_seed(0)
    height, width = (48, 64) if device.type == "cpu" else (192, 256)

    def layer(cell: int, mode: str) -> Tensor:
        shape = height // cell, width // cell
        grey, colour = (torch.randn(count, c, *shape, generator=generator) for c in (1, 3))
        return functional.interpolate(grey + colour / 3, (height, width), mode=mode)

    shading = sum(layer(cell, "bilinear") * cell**0.5 / 25 for cell in (1, 2, 4, 8, 16))
    return (shading + layer(12, "nearest") / 4).clamp(-1, 1).to(device)
