"""The δ of `robust` and `strong`: a field of colour changes that spends an allowance of visibility.

The field is only as fine as the sharpest view. It is enlarged to the photo when the file is
written, so the search costs the same whatever the megapixels, and levels are rounded only once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from dctshield import pyramid
from dctshield.checks.visibility import SCREEN, Eye, times
from dctshield.jpeg import codec
from dctshield.jpeg.levels import levels_of
from dctshield.pixels import resized
from dctshield.presets import Recipe
from dctshield.solver.delta import Rendered, Round, free_blocks
from dctshield.tensors import to_tensor
from dctshield.views.render import matrices, render, resampling
from dctshield.views.view import Span, View

_MOMENTUM = 0.3
#: The last step's size, as a share of the first's.
_LAST_STEP = 1 / 6
#: Sharp views are dear and so are few. Their steps are longer, by this power of their size.
_SHARP_STEPS = 0.4
#: A round starts this far above its allowance, which finds a better pattern, and ends on it.
_OVERSHOOT = 0.3
#: How far a step favours spots with small gradients, from 0 (not at all) to 0.5 (fully).
_LEVELLING = 0.3
#: How hard each step turns down the spots where δ shows most.
_EVENING = 0.15
#: The power of `Eye.lenient` in an extra round.
_LENIENCE = 0.5
#: An extra round refines the first one's pattern, with steps of this share.
_EXTRA_STEP = 0.6
_TINY = 1e-20


class PricedDelta:
    """A `Delta` that is a field (C, h, w) of Y or YCbCr changes, in grey levels."""

    def __init__(
        self,
        pixels: NDArray[np.uint8],
        cells: Tensor | None,
        recipe: Recipe,
        long_side: int,
        max_error: float = math.inf,
    ) -> None:
        """The field has `long_side`, and a mean squared error of at most `max_error`."""
        self._pixels, self._recipe, self._max_error = pixels, recipe, max_error
        self._blocks = free_blocks(cells, recipe.channels)
        self._scene = scene = _Scene.of(pixels, cells, long_side, recipe.channels)
        self.values = torch.zeros(len(scene.eye.prices[0]), *scene.picture.shape[1:])

    def begin(self, schedule: Round, device: torch.device) -> None:
        self._round = schedule
        self.values = self.values.to(device)
        self.gradients = [torch.zeros_like(self.values)]
        self._work = _Work(self._scene, self._recipe.epsilon, device, schedule.extra)

    def render(self, view: View) -> Rendered:
        delta, work = self.values.detach().requires_grad_(), self._work
        work.sharpness = min(1, max(view.across.length, view.down.length) / max(delta.shape))

        def shown(view: View) -> Tensor:
            down, across = matrices(view, self._scene.size, work.base)
            planes = [
                (down @ taller) @ plane @ (across @ wider).T
                for plane, (taller, wider) in zip(_planes(delta), work.enlarging, strict=False)
            ]
            return down @ work.base @ across.T + codec.to_colours(torch.cat(planes))

        image = render(view, self._scene.size, shown)

        def backward(image_gradient: Tensor) -> None:
            self.gradients[0] += torch.autograd.grad(image, delta, image_gradient)[0]

        return image, backward

    def step(self, index: int) -> None:
        work, eye = self._work, self._work.eye
        left = 1 - index / max(1, self._round.steps - 1)
        size = self._round.step_size * (_LAST_STEP + (1 - _LAST_STEP) * left)
        size *= work.sharpness**_SHARP_STEPS * (_EXTRA_STEP if self._round.extra else 1)
        allowance = self._recipe.allowance * (1 + _OVERSHOOT * left * (self._round.steps > 1))

        # The direction that gains the most for what it shows, at a visibility of 1.
        direction = work.cheapest(self.gradients[0] * work.free) * work.free
        local = eye.local(direction)
        scale = eye.pooled(local) + _TINY
        work.momentum = _MOMENTUM * work.momentum + direction / scale
        work.activity = 0.8 * work.activity + local / scale.square()

        move = work.momentum * _gain(work.activity, 0.01, _LEVELLING, direction)
        delta = self.values - move * (size * allowance / (eye(move) + _TINY))

        delta *= _gain(eye.local(delta), 0.1, _EVENING * size, delta)
        self.values = work.bounded(delta * (allowance / (eye(delta) + _TINY)), self._max_error)

    def end(self) -> None:
        del self.gradients, self._work
        self.values = self.values.cpu()

    def levels(self, strength: float) -> list[Tensor]:
        width, height = self._scene.size
        fields = [[Image.fromarray(f.numpy()) for f in p] for p in _planes(self.values * strength)]

        def change(top: int, bottom: int) -> list[Tensor]:
            found = []
            for plane, (images, free) in enumerate(zip(fields, self._blocks, strict=False)):
                first, last, rows, columns = (-(-n >> plane) for n in (top, bottom, height, width))
                right, down = images[0].width, images[0].height / rows
                box = (0, first * down, right, min(last * down, images[0].height))
                size = (columns, last - first)
                samples = np.array([i.resize(size, Image.Resampling.LANCZOS, box) for i in images])
                blocks = codec.dct(torch.from_numpy(samples)[None])
                found.append(blocks * (free[first // 8 : -(-last // 8)] if free.dim() else free))
            return found

        return levels_of(self._pixels, self._recipe.quality, change)


@dataclass(frozen=True)
class _Scene:
    """What is known of a photo before its first step."""

    size: tuple[int, int]
    #: The photo as views are made from it: sharp enough for a crop at the field's size.
    base: NDArray[np.uint8]
    #: The photo (C, h, w) at the field's size.
    picture: Tensor
    #: 1 where the field may change, and 0 outside the mask.
    free: Tensor
    eye: Eye

    @classmethod
    def of(
        cls, pixels: NDArray[np.uint8], cells: Tensor | None, side: int, channels: str
    ) -> _Scene:
        base = resized(pixels, min(2 * side, max(side, SCREEN)))
        picture, free = to_tensor(resized(base, side)), torch.ones(1, 1, 1)
        if cells is not None:
            touched = (cells[None, None] > 0).float()
            free = functional.interpolate(touched, picture.shape[1:], mode="area")[0].ceil()
        count = len(picture) if channels == "ycbcr" else 1
        eye = Eye.of(picture, max(pixels.shape[:2]), count, float(free.mean()))
        return cls((pixels.shape[1], pixels.shape[0]), base, picture, free, eye)


class _Work:
    """What a round holds on the device."""

    def __init__(self, scene: _Scene, bound: float, device: torch.device, extra: bool) -> None:
        self.base, self.free = to_tensor(scene.base, device), scene.free.to(device)
        self.eye = (scene.eye.lenient(_LENIENCE) if extra else scene.eye).to(device)
        self.momentum = self.activity = torch.zeros((), device=device)
        self.sharpness = 1.0
        self._inverses = [_inverse(price) for price in self.eye.prices]
        picture = scene.picture.to(device)
        self._limits = (-picture).clamp(min=-bound), (255 - picture).clamp(max=bound)
        axes = list(zip(scene.size[::-1], picture.shape[1:], self.base.shape[1:], strict=True))
        #: For luma and for chroma, the matrices down and across from the field to `base`.
        self.enlarging = [[_enlarging(*axis, n, device) for axis in axes] for n in (1, 2)]

    def cheapest(self, gradient: Tensor) -> Tensor:
        """The gradient with each band of each pixel divided by its price."""
        bands = pyramid.split(gradient / (gradient.abs().mean() + _TINY), len(self._inverses))
        return pyramid.joined([times(*pair) for pair in zip(self._inverses, bands, strict=True)])

    def bounded(self, delta: Tensor, max_error: float) -> Tensor:
        """δ within ε, within black and white, and within a mean squared error."""
        colours = codec.to_colours(delta).clamp(*self._limits)
        excess = (colours.square().mean() + _TINY) / max(max_error, _TINY)
        return codec.to_components(colours * excess.clamp(min=1).rsqrt())[: len(delta)]


def _planes(field: Tensor) -> list[Tensor]:
    return [field[:1], field[1:]] if len(field) > 1 else [field]


def _gain(local: Tensor, floor: float, power: float, like: Tensor) -> Tensor:
    """A factor for each pixel, which is small where `local` is above its mean."""
    return pyramid.stretched((local / (local.mean() + _TINY) + floor) ** -power, like)


def _inverse(matrices: Tensor) -> Tensor:
    """Of symmetric matrices (C, C, h, w)."""
    if len(matrices) == 1:
        return 1 / matrices
    cofactors = torch.linalg.cross(matrices.roll(-1, 0), matrices.roll(-2, 0), dim=1)
    return cofactors / (cofactors[0] * matrices[0]).sum(0)


def _enlarging(extent: int, field: int, base: int, step: int, device: torch.device) -> Tensor:
    """The field as it is written, with a sample every `step` pixels, and as it is decoded again."""
    samples = min(base, -(-extent // step))
    written = resampling(Span.whole(0, extent, samples), "lanczos", extent, field, device)
    if samples == base:
        return written
    return resampling(Span.whole(0, extent, base), "bilinear", extent, samples, device) @ written
