"""What a proposer is trained to lower: the objective through views, and a price on regularity."""

from __future__ import annotations

import functools
import math
import random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dctshield.checks.visibility import Eye
from dctshield.jpeg import codec
from dctshield.proposer.network import Conditions, Network
from dctshield.solver.objectives import Context, Objective
from dctshield.views.draw import FILTERS
from dctshield.views.resampling import resampling
from dctshield.views.view import Span

#: How much fine detail may repeat for free: in all, and as a share of the field's detail.
_FREE_REPEATS, _FREE_SHARE = 2.15, 1.08
_REGULARITY_PRICE = 0.6
#: The field is rescaled anyway, so only this keeps the network's activations from growing for ever.
_SIZE_PRICE, _USUAL_SIZE = 0.02, 4
#: The sizes of the smallest view, over the field's, that training draws besides the family's own.
LOWS = (0.5, 0.65, 0.8, 1.0, 1.3, 1.6, 2.0)
#: Visible noise must also hold through JPEG at the editor's own size.
_VISIBLE = 1.6


class Changed(NamedTuple):
    """Pieces with the network's fields on them."""

    #: (N, 3, S, S) from 0 to 255.
    images: Tensor
    #: The sum of the prices on the fields' regularity and on their raw size.
    price: Tensor
    #: The largest raw field's visibility. A diverging network shows here first.
    strength: Tensor


def changed(
    network: Network, pieces: Tensor, conditions: Conditions, generator: torch.Generator
) -> Changed:
    """One pass over pieces (N, 3, S, S), with each field scaled to the allowance."""
    finest, _, allowance = conditions

    def apart(stack: Tensor) -> Tensor:
        return stack.unflatten(1, (len(pieces), -1)).transpose(0, 1)

    picture = pieces.transpose(0, 1).flatten(1, 2)
    eye = Eye.of(picture, finest, 3)
    field = network.field(picture, eye, conditions, generator, len(pieces))
    if finest < 0.5:  # The file's chroma is coarser than the field.
        chroma = functional.avg_pool2d(field[None, 1:], 2)
        chroma = functional.interpolate(chroma, scale_factor=2.0, mode="bilinear")
        field = torch.cat([field[:1], chroma[0]])
    strengths = apart(eye.local(field)).square().mean((1, 2, 3), keepdim=True) ** 0.25
    fields = (apart(field) * (allowance / strengths)).contiguous()
    bound = 32 * max(1, allowance)
    images = (pieces + codec.to_colours(fields).clamp(-bound, bound)).clamp(0, 255)
    excess = excess_regularity(fields / (allowance * 1.4 ** (1 - finest)), apart(eye.calm))
    sizes = (strengths / _USUAL_SIZE).log().square()
    price = _REGULARITY_PRICE * excess.sum() + _SIZE_PRICE * sizes.sum()
    return Changed(images, price, strengths.detach().max())


def excess_regularity(fields: Tensor, calm: Tensor) -> Tensor:
    """(N,): by how much the fine detail of fields (N, 3, S, S) repeats more than is free.

    Without this price the network paints a lattice on skin and sky. It is taken in windows of
    64 px, for repeats 6 px away or more. A price on their share alone is gamed by other noise.
    """
    side, device = min(64, fields.shape[-1]), fields.device
    smooth = functional.avg_pool2d(fields, 9, 1, 4, count_include_pad=False)
    windows = ((fields - smooth) * calm.sqrt()).unfold(2, side, side).unfold(3, side, side)
    taper = torch.hann_window(side, device=device).sqrt()
    spectra = torch.view_as_real(torch.fft.rfft2(windows.flatten(2, 3) * (taper * taper[:, None])))
    echoes = torch.fft.irfft2(spectra.square().sum((1, -1))) / (side**2 / 4)
    lags = torch.arange(side, device=device)
    lags = lags.minimum(side - lags).square()
    repeats = ((echoes.square() * (lags + lags[:, None] >= 36)).sum((2, 3)) + 1e-4) ** 0.25
    shares = repeats / (echoes[..., 0, 0] + 0.3).sqrt()
    return ((repeats / _FREE_REPEATS).log().relu() + (shares / _FREE_SHARE).log().relu()).mean(1)


def views_of(
    images: Tensor, pieces: Tensor, conditions: Conditions, rng: random.Random
) -> list[tuple[Tensor, Tensor]]:
    """Batches of views of the changed `images`, each with the same views of their `pieces`.

    Every piece is seen near the low end of the edit range, and two in seven also near its top.
    """
    count, side, low = len(images), images.shape[-1], conditions.low
    served = math.ceil(0.4 * count) if low <= 0.65 else 0
    first = images
    if served:
        first = torch.cat([_as_jpeg(images[:served], rng.randint(65, 85)), images[served:]])
    first, sources = _resized([first, pieces], side * 15 // 32, (low, 1.2 * low), rng)
    if conditions.allowance > _VISIBLE:
        saved = math.ceil(count / 7)
        first = torch.cat([first[:-saved], _as_jpeg(first[-saved:], rng.randint(65, 80))])
    sharp = math.ceil(count * 2 / 7)
    scales = rng.choice([(1.0, 1.1), (1.0, 1.1), (0.76, 0.95)])
    second = _resized([images[-sharp:], pieces[-sharp:]], side * 3 // 4, scales, rng)
    return [(first, sources), (second[0], second[1])]


def slopes(objective: Objective, views: Tensor, sources: Tensor, memory: float) -> list[Tensor]:
    """The objective's losses (N,) and their gradients, in passes of at most `memory` bytes."""
    count = max(1, int(memory // (views[0, 0].numel() * objective.bytes_per_pixel)))
    contexts = [Context(source.detach, seed=seed) for seed, source in enumerate(sources)]
    found = [
        objective.slopes(views[start : start + count], contexts[start : start + count])
        for start in range(0, len(views), count)
    ]
    return [torch.cat(parts) for parts in zip(*found, strict=True)]


def _as_jpeg(images: Tensor, quality: int) -> Tensor:
    return codec.decode(codec.encode(images, quality), quality, (images.shape[3], images.shape[2]))


def _resized(
    batches: list[Tensor], size: int, scales: tuple[float, float], rng: random.Random
) -> list[Tensor]:
    """A window of each image at about `size`, at a scale in this range. Batches share windows."""
    first = batches[0]
    shape = first.shape[-1], max(8, size // 8 * 8), scales, first.device
    pairs = torch.stack([_matrices(*shape, rng.randrange(48)) for _ in first])
    return [(pairs[:, :1] @ batch @ pairs[:, 1:].mT).clamp(0, 255) for batch in batches]


@functools.cache
def _matrices(
    side: int, size: int, scales: tuple[float, float], device: torch.device, number: int
) -> Tensor:
    """Down and across, for one of a few windows that are drawn again and again."""
    rng = random.Random(number)
    scale, name = scales[0] if rng.random() < 0.5 else rng.uniform(*scales), rng.choice(FILTERS)
    matrices = []
    for _ in range(2):
        window = min(side, round(size / scale * rng.uniform(0.98, 1)))
        start = rng.randint(0, side - window)
        matrices.append(
            resampling(Span.whole(start, start + window, size), name, side, side, device)
        )
    return torch.stack(matrices)
