"""The proposer's U-Net, and what it is told of a photo."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dctshield import devices, pyramid
from dctshield.checks.visibility import Eye
from dctshield.jpeg import codec

#: The planes of noise among the inputs, and of coarse noise at each stage.
_NOISE, _COARSE_NOISE = 2, 8
#: For the stages at a half, a quarter, an eighth and a sixteenth of the field's size: their
#: channels, and their residual blocks on the way down and on the way up.
_WIDTHS, _DOWN, _UP = (64, 96, 128, 160), (0, 1, 2, 2), (1, 3, 2)


class Conditions(NamedTuple):
    """How a field will be seen. The network was trained within the ranges given here."""

    #: The octave of the screen that one of the field's pixels has, from 0 to 1.
    finest: float
    #: The smallest view's size over the field's, from 0.5 to 2.
    low: float
    #: The visibility to which the field will be scaled, from 0.6 to 2.4.
    allowance: float

    @property
    def inputs(self) -> tuple[float, float, float]:
        """Held to their ranges, and centred."""
        ranges = (0, 1), (0.5, 2), (0.6, 2.4)
        finest, low, allowance = (min(max(v, a), b) for v, (a, b) in zip(self, ranges, strict=True))
        return 4 * finest - 2, 2 * math.log2(low) + 1, 3 * math.log2(allowance)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.second.weight.data *= 0.3

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(functional.silu(self.first(x)))


def _stages(counts: tuple[int, ...]) -> nn.ModuleList:
    pairs = zip(_WIDTHS, counts, strict=False)
    return nn.ModuleList(nn.Sequential(*(_Residual(w) for _ in range(n))) for w, n in pairs)


class Network(nn.Module):
    """4.2 million weights. The names of its layers are those in a proposer's file."""

    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(_WIDTHS))
        self.enter = nn.Conv2d(4 * (10 + _NOISE), _WIDTHS[0], 3, padding=1)
        self.down, self.up = _stages(_DOWN), _stages(_UP)
        self.halve = nn.ModuleList(nn.Conv2d(a, b, 4, 2, 1, bias=False) for a, b in steps)
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(b, a, 4, 2, 1, bias=False) for a, b in steps
        )
        self.context = nn.Sequential(
            nn.Linear(_WIDTHS[-1] + len(Conditions._fields), 128),
            nn.SiLU(),
            nn.Linear(128, sum(_WIDTHS)),
        )
        # From coarse noise, flat areas get an irregular pattern and not the strides' lattice.
        self.seeds = nn.ModuleList(nn.Conv2d(_COARSE_NOISE, w, 1, bias=False) for w in _WIDTHS[1:])
        self.leave = nn.Conv2d(_WIDTHS[0], 16, 3, padding=1, bias=False)

    def forward(self, planes: Tensor, conditions: Tensor, generator: torch.Generator) -> Tensor:
        """Raw fields (N, 3, h, w), for inputs (N, 12, h, w) whose sides are multiples of 16."""
        x = functional.pixel_unshuffle(planes, 2).contiguous(memory_format=torch.channels_last)
        x, skips = self.enter(x), []
        for stage, halve, seed in zip(self.down, self.halve, self.seeds, strict=False):
            skips.append(x := stage(x))
            x = halve(x)
            shape = (len(x), *x.shape[2:], _COARSE_NOISE)
            noise = torch.randn(shape, device=x.device, generator=generator)
            x = x + seed(noise.permute(0, 3, 1, 2) / 4)
        summary = functional.rms_norm(functional.silu(x).mean((2, 3)).float(), [x.shape[1]])
        shifts = self.context(torch.cat([summary, conditions], 1))[..., None, None].split(
            _WIDTHS, 1
        )
        x = self.down[-1](x + shifts[-1])
        for index in reversed(range(len(skips))):
            x = self.up[index](self.enlarge[index](x) + skips[index] + shifts[index])
        return functional.pixel_shuffle(self.leave(x)[:, :12].float().contiguous(), 2)

    def field(
        self,
        picture: Tensor,
        eye: Eye,
        conditions: Conditions,
        generator: torch.Generator,
        count: int = 1,
    ) -> Tensor:
        """A YCbCr field (3, h, w) of any strength, for an RGB `picture` (3, h, w) and its eye.

        Training stacks `count` pictures on top of each other in one.
        """
        colours, device = codec.to_components(picture - 128), picture.device
        detail = colours - pyramid.stretched(pyramid.halvings(colours, 3)[-1], colours)
        spreads = [price.diagonal().permute(2, 0, 1).rsqrt() for price in eye.prices]
        noise = torch.randn((_NOISE, *picture.shape[1:]), device=device, generator=generator)
        seen = 3 * eye.calm - 1.5, 2 * spreads[0].log() - 1.5
        planes = torch.cat([colours / 48, (detail / 3).asinh(), *seen, noise / 2])
        planes = planes.unflatten(1, (count, -1)).transpose(0, 1)
        height, width = planes.shape[2:]
        planes = functional.pad(planes, (0, -width % 16, 0, -height % 16), mode="replicate")
        told = torch.stack([planes.new_full((count,), value) for value in conditions.inputs], 1)
        half = device.type == "cuda" and "bfloat16" in devices.half_precisions(device)
        with torch.autocast("cuda", torch.bfloat16, enabled=half):
            raw = self(planes, told, generator)[..., :height, :width].transpose(0, 1).flatten(1, 2)
        bands = pyramid.split(raw, len(spreads))
        return pyramid.joined([band * spread for band, spread in zip(bands, spreads, strict=True)])
