"""Objectives: what the latent of a view should become."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dctshield.models.encoder import Encoder

#: Maps latents (N, C, h, w) to the latents of an edit, given one seed a view.
Edit = Callable[[Tensor, Sequence[int]], Tensor]


class Objective:
    """The distance from a view's latent, or from an edit of it, to a goal.

    The goal is the latent of `target` (3, H, W; 0 to 255) stretched over the view, or zero.
    """

    def __init__(self, encoder: Encoder, target: Tensor | None = None, edit: Edit | None = None):
        self.encoder = encoder
        self._target = target
        self._edit = edit
        self._goals: dict[torch.Size, Tensor] = {}

    def gradients(
        self, images: Tensor, masks: Sequence[Tensor | None], seeds: Sequence[int]
    ) -> Tensor:
        """For each of images (N, 3, H, W), the gradient of its own distance, at a common scale.

        Its root mean square times its size is 1, so that every view and every VAE weighs the same.
        A distance that is not finite gives a gradient that is not.
        """
        try:
            return self._gradients(images, masks, seeds)
        except Exception as error:
            if not self.encoder.recover(error):
                raise
        return self._gradients(images, masks, seeds)

    def _gradients(
        self, images: Tensor, masks: Sequence[Tensor | None], seeds: Sequence[int]
    ) -> Tensor:
        goal = self._goal(images)
        images = images.detach().requires_grad_()
        latents = self.encoder(images)
        errors = (self._edit(latents, seeds) if self._edit else latents) - goal
        losses = torch.stack([energy(*pair) for pair in zip(errors, masks, strict=True)])
        losses = (losses + 1e-12).log() / 2
        # Scaled so that 16-bit gradients stay far from underflow at any size.
        (gradients,) = torch.autograd.grad(losses.sum() * errors[0].numel(), images)
        sizes = gradients.square().mean((1, 2, 3), keepdim=True).sqrt() * images[0].numel()
        return gradients / (sizes + 1e-20) + 0 * losses.detach().view(-1, 1, 1, 1)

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


def energy(latent: Tensor, mask: Tensor | None) -> Tensor:
    """The squared norm of a latent (C, h, w), inside a mask (H, W) from 0 to 1 of any size."""
    squares = latent.square()
    if mask is not None:
        squares = squares * _resampled(mask, latent.shape[-2:])
    return squares.sum()


def _resampled(mask: Tensor, shape: torch.Size) -> Tensor:
    """Area averaging, written as products because MPS pools only by whole factors."""
    for length in shape:
        edges = torch.linspace(0, len(mask), length + 1, device=mask.device)[:, None]
        starts = torch.arange(len(mask), device=mask.device)
        overlap = (edges[1:].minimum(starts + 1) - edges[:-1].maximum(starts)).clamp(min=0)
        mask = (overlap @ mask).T * (length / len(starts))
    return mask
