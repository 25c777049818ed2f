"""Quicker forms of a VAE's halves. Each is used only if its gradient matches the plain one's."""

from __future__ import annotations

import copy
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dctshield import devices
from dctshield.models.forms import Form, compare, response
from dctshield.models.graphs import Graphs
from dctshield.models.latents import LatentImage, LatentMean
from dctshield.models.lean import make_lean
from dctshield.models.winograd import WinogradConv

log = logging.getLogger(__name__)

Half = LatentMean | LatentImage


def plain(model: nn.Module) -> Form:
    """The model as diffusers ships it."""
    return Form("plain fp32", torch.float32, model, model)


def tuned(model: Half, device: torch.device, precisions: Sequence[str], inputs: Tensor) -> Form:
    """The quickest form that agrees with `model` on `inputs`. Both are on `device`, in fp32."""
    expected = response(model, inputs)
    for name, build in _candidates(model, device, precisions):
        try:
            form = build()
            compare(response(form.forward, inputs.to(form.dtype)), expected)
        except Exception as error:  # Triton and its C compiler fail in too many ways to list.
            if devices.is_device_fault(error):
                raise
            half = "encoder" if isinstance(model, LatentMean) else "decoder"
            log.warning("The %s cannot run as %s, and takes a slower form: %s", half, name, error)
        else:
            return form
    return plain(model)


def _candidates(
    model: Half, device: torch.device, precisions: Sequence[str]
) -> Iterator[tuple[str, Callable[[], Form]]]:
    """In order of speed. The 16-bit types are equally quick, and come in the family's order."""
    native = [name for name in precisions if name in devices.half_precisions(device)]
    if device.type == "cuda" or (device.type == "cpu" and devices.interprets_triton()):
        for name in [*native, "float32"] if device.type == "cuda" else ["float32"]:
            yield f"Triton {name}", functools.partial(fused, model, getattr(torch, name))
    for name in native:
        yield name, functools.partial(halved, model, getattr(torch, name))
    if device.type == "cpu":
        yield "Winograd fp32", functools.partial(winograd, model)


def fused(model: Half, dtype: torch.dtype) -> Form:
    """Triton's kernels between the convolutions, with CUDA graphs on a GPU."""
    from dctshield.models.fused import FusedDecoder, FusedEncoder

    network: FusedEncoder | FusedDecoder
    if isinstance(model, LatentMean):
        network, cell = FusedEncoder(model, dtype), 1
    else:
        network, cell = FusedDecoder(model, dtype), 64
    forward = Graphs(network, cell) if next(model.parameters()).is_cuda else network
    return Form(f"Triton {_name(dtype)}", dtype, network, forward, held_values=18)


def halved(model: nn.Module, dtype: torch.dtype) -> Form:
    """A channels-last copy with 16-bit weights and activations."""
    half = copy.deepcopy(model).to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    form = Form(_name(dtype), dtype, half, half)
    return form if next(half.parameters()).is_mps else _leaner(form, half)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def winograd(model: nn.Module) -> Form:
    """A channels-last copy whose 3×3 weights are transformed once, ahead of all passes."""
    # The weights are shared. Copies that are dropped at once would stay in the process's heap.
    fast = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    for parent in list(fast.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Conv2d) and WinogradConv.suits(child):
                setattr(parent, name, WinogradConv(child))
    fast.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return _leaner(Form("Winograd fp32", torch.float32, fast, fast), fast)


def _leaner(form: Form, model: nn.Module) -> Form:
    widths = [layer.num_channels for layer in model.modules() if isinstance(layer, nn.GroupNorm)]
    if widths and max(widths) < 64:  # So narrow a model would lose time, and save nothing.
        return form
    make_lean(model)
    return dataclasses.replace(form, held_values=10) if widths else form


def probe(device: torch.device) -> Tensor:
    """Images from -1 to 1 with a photo's shading, edges and grain, the same on every call."""
    generator = torch.Generator().manual_seed(0)
    count, height, width = (1, 48, 64) if device.type == "cpu" else (2, 192, 256)

    def layer(cell: int, mode: str) -> Tensor:
        shape = height // cell, width // cell
        grey, colour = (torch.randn(count, c, *shape, generator=generator) for c in (1, 3))
        return functional.interpolate(grey + colour / 3, (height, width), mode=mode)

    shading = sum(layer(cell, "bilinear") * cell**0.5 / 25 for cell in (1, 2, 4, 8, 16))
    return (shading + layer(12, "nearest") / 4).clamp(-1, 1).to(device)
