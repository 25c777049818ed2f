"""One way to run half of a VAE, and the test of whether two ways agree."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Forward = Callable[[Tensor], Tensor]
#: An output's norm, and the gradient of its logarithm.
Response = tuple[Tensor, Tensor]

_MIN_COSINE = 0.95
_NORM_TOLERANCE = 0.01


@dataclasses.dataclass(frozen=True)
class Form:
    """An encoder or a decoder in one precision and layout, with one set of kernels."""

    name: str
    dtype: torch.dtype
    #: For passes that need no gradient.
    eager: Forward
    #: For gradient passes. On CUDA it may replay a graph.
    forward: Forward
    #: The activations that an encoder's gradient pass holds at its peak, for each pixel and each
    #: channel of its first layer.
    held_values: int = 28


def response(forward: Forward, images: Tensor) -> Response:
    """For images (N, 3, H, W) from -1 to 1, or for latents, in the type that `forward` takes."""
    inputs = images.clone(memory_format=torch.channels_last)
    with torch.enable_grad():
        latents = forward(inputs.requires_grad_()).float()
        # At the scale of a real pass, which keeps 16-bit gradients within range.
        loss = latents.square().sum().log() * latents.numel() / 2
        (gradient,) = torch.autograd.grad(loss, inputs)
    return latents.detach().norm(), gradient.float().flatten().clone()


def compare(found: Response, expected: Response) -> None:
    """Raise `RuntimeError` unless two responses agree."""
    error = abs(float(found[0] / expected[0]) - 1)
    cosine = float(functional.cosine_similarity(found[1], expected[1], dim=0))
    if not (error <= _NORM_TOLERANCE and cosine >= _MIN_COSINE):
        raise RuntimeError(
            f"it disagrees with plain fp32 (norm off by {error:.1%}, gradient cosine {cosine:.3f})"
        )
