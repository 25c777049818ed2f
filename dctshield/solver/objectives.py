"""Objectives: what the search wants of a view's latent, or of what the decoder makes of it."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dctshield import devices
from dctshield.checks.likeness import correlation, detail
from dctshield.models.vae import Decoder, Encoder

#: Maps latents (N, C, h, w) to the latents of an edit, given one seed a view.
Edit = Callable[[Tensor, Sequence[int]], Tensor]

#: Added to the latent at each step, so that the harm does not rest on its exact values. More
#: would spoil the round trip by itself, most of all SDXL's, and so hide what δ does.
_LATENT_NOISE = 0.05


class Context(NamedTuple):
    """What an objective may need to know of one view, besides its pixels."""

    #: Gives the same view (3, H, W) of the source.
    source: Callable[[], Tensor]
    #: The subject, from 0 to 1, at any size. None is all of the view.
    mask: Tensor | None = None
    seed: int = 0


class Objective(abc.ABC):
    """A loss for each view, under one VAE."""

    encoder: Encoder
    #: The memory that a gradient pass takes, for each pixel of its views.
    bytes_per_pixel: int

    @abc.abstractmethod
    def losses(self, images: Tensor, contexts: Sequence[Context]) -> Tensor:
        """(N,): for images (N, 3, H, W) from 0 to 255. Lower protects more."""

    def slopes(self, images: Tensor, contexts: Sequence[Context]) -> tuple[Tensor, Tensor]:
        """The `losses`, and each one's gradient (N, 3, H, W)."""
        images = images.detach().requires_grad_()
        losses = self.losses(images, contexts)
        # Scaled so that 16-bit gradients stay far from underflow at any size.
        scale = images[0, 0].numel() / 16
        return losses.detach(), torch.autograd.grad(losses.sum() * scale, images)[0] / scale

    def gradients(self, images: Tensor, contexts: Sequence[Context]) -> Tensor:
        """Each image's gradient at a common scale, so that every view and VAE weighs the same.

        A loss that is not finite gives a gradient that is not.
        """
        losses, gradients = self.slopes(images, contexts)
        sizes = gradients.square().mean((1, 2, 3), keepdim=True).sqrt() * images[0].numel()
        return gradients / (sizes + 1e-20) + 0 * losses.view(-1, 1, 1, 1)


class LatentObjective(Objective):
    """The logarithm of the distance from a view's latent, or from an edit of it, to a goal.

    The goal is the latent of `target` (3, H, W; 0 to 255) stretched over the view, or zero.
    """

    def __init__(self, encoder: Encoder, target: Tensor | None = None, edit: Edit | None = None):
        self.encoder, self.bytes_per_pixel = encoder, encoder.bytes_per_pixel
        self._target, self._edit = target, edit
        self._goals: dict[torch.Size, Tensor] = {}

    def losses(self, images: Tensor, contexts: Sequence[Context]) -> Tensor:
        goal, latents = self._goal(images), self.encoder(images)
        if self._edit:
            latents = self._edit(latents, [context.seed for context in contexts])
        pairs = zip(latents - goal, contexts, strict=True)
        return (torch.stack([energy(error, of.mask) for error, of in pairs]) + 1e-12).log() / 2

    def _goal(self, images: Tensor) -> Tensor | float:
        if self._target is None:
            return 0.0
        shape = images.shape[-2:]
        if shape not in self._goals:
            if len(self._goals) >= 256:
                self._goals.clear()
            target = functional.interpolate(self._target[None], shape, mode="area")
            self._goals[shape] = self.encoder(target)
        return self._goals[shape]


class RoundTripObjective(Objective):
    """The likeness between the source and what the decoder makes of a view's latent."""

    def __init__(self, encoder: Encoder, decoder: Decoder) -> None:
        self.encoder, self.decoder = encoder, decoder
        self.bytes_per_pixel = encoder.bytes_per_pixel + decoder.bytes_per_pixel

    def losses(self, images: Tensor, contexts: Sequence[Context]) -> Tensor:
        latents, device = self.encoder(images), images.device
        noise = [
            torch.randn(latents.shape[1:], device=device, generator=devices.seeded(device, of.seed))
            for of in contexts
        ]
        outputs = self.decoder(latents + _LATENT_NOISE * torch.stack(noise)).clamp(0, 255)
        pairs = zip(outputs, contexts, strict=True)
        found = (details(output[None], of.source()[None], mask=of.mask) for output, of in pairs)
        return torch.cat([correlation(*pair) for pair in found])


def energy(latent: Tensor, mask: Tensor | None) -> Tensor:
    """The squared norm of a latent (C, h, w), inside a mask (H, W) from 0 to 1 of any size."""
    squares = latent.square()
    if mask is not None:
        squares = squares * _resampled(mask, latent.shape[-2:])
    return squares.sum()


def details(outputs: Tensor, *images: Tensor, mask: Tensor | None) -> list[Tensor]:
    """The `detail` of round trips (N, 3, H, W) and of images, inside a mask of any size.

    A round trip lacks the last rows and columns of an image whose sides are no multiples of 8.
    """
    height, width = outputs.shape[-2:]
    mask = None if mask is None else _resampled(mask, outputs.shape[-2:])
    cut = (image[..., :height, :width].expand(-1, 3, -1, -1) for image in (outputs, *images))
    return [detail(image, mask) for image in cut]


def _resampled(mask: Tensor, shape: torch.Size) -> Tensor:
    """Area averaging, written as products because MPS pools only by whole factors."""
    for length in shape:
        edges = torch.linspace(0, len(mask), length + 1, device=mask.device)[:, None]
        starts = torch.arange(len(mask), device=mask.device)
        overlap = (edges[1:].minimum(starts + 1) - edges[:-1].maximum(starts)).clamp(min=0)
        mask = (overlap @ mask).T * (length / len(starts))
    return mask
