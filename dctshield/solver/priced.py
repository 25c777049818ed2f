"""The δ of the presets that price noise: a field of colour changes with an allowance of visibility.

The field is only as fine as the sharpest view. It is enlarged to the photo when the file is
written, so the search costs the same whatever the megapixels, and levels are rounded only once.
"""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor
from torch.nn import functional

from dctshield.checks.visibility import Eye, octave_of
from dctshield.jpeg import codec
from dctshield.jpeg.levels import levels_of
from dctshield.picture import Picture
from dctshield.presets import Recipe
from dctshield.solver.delta import Rendered, free_blocks
from dctshield.solver.descent import RULES, TINY, Descent, gain
from dctshield.solver.rounds import Round
from dctshield.views.render import matrices, render
from dctshield.views.resampling import resampled, resampling, resized
from dctshield.views.view import Span, View

#: The power of `Eye.lenient` in a lenient round.
_LENIENCE = 0.5
#: How hard a proposer's pattern is turned down in the spots where it shows most.
_EVENING = 0.4
#: How much more of that pattern black takes than white. A screen's glare hides it in shadows.
_SHADOWS = 0.4


class PricedDelta:
    """A `Delta` that is a field (C, h, w) of Y or YCbCr changes, in grey levels."""

    def __init__(
        self, picture: Picture, recipe: Recipe, long_side: int, max_error: float = math.inf
    ) -> None:
        """The field has `long_side`, and a mean squared error of at most `max_error`."""
        self._picture, self._recipe, self._max_error = picture, recipe, max_error
        self._blocks = free_blocks(picture, recipe.channels)
        self._base = picture.base(long_side)
        #: The photo (C, h, w) at the field's size.
        self._shown = picture.shown(long_side).float()
        #: 1 where the field may change, and 0 outside the mask.
        self._free = self._shown.new_ones(1, 1, 1)
        if picture.cells is not None:
            touched = (picture.cells[None, None] > 0).float()
            self._free = functional.interpolate(touched, self._shown.shape[1:], mode="area")[
                0
            ].ceil()
        count = len(self._shown) if recipe.channels == "ycbcr" else 1
        share = 1.0 if picture.cells is None else float(self._free.mean())
        self._rule, finest = RULES[recipe.is_round_trip], octave_of(picture.size, long_side)
        self._eye = Eye.of(self._shown, finest, count, share)
        if self._rule.discounts:
            self._eye = self._eye.discounted(self._rule.discounts, finest)
        self.values = self._shown.new_zeros(count, *self._shown.shape[1:])

    def start_from(self, field: Tensor) -> None:
        """Take the pattern of a YCbCr field (3, h, w) of any strength and size, evened out."""
        channels, height, width = self.values.shape
        field = resized(field[:channels], (width, height)) * self._free
        field *= gain(self._eye.local(field), 0.5, _EVENING, field)
        field *= 1 + _SHADOWS * (1 - self._shown.mean(0) / 255) ** 3
        self.values = self._fitted(field, self._eye)

    def begin(self, schedule: Round) -> None:
        eye = self._eye.lenient(_LENIENCE) if schedule.lenient else self._eye
        self._descent = Descent(self._rule, schedule, eye, self._free)
        self.gradients, self._sharpness = [torch.zeros_like(self.values)], 1.0
        if schedule.lenient and not schedule.steps:
            self.values = self._fitted(self.values * self._eye.leniency(_LENIENCE) ** -0.5, eye)

    def render(self, view: View) -> Rendered:
        delta = self.values.detach().requires_grad_()
        self._sharpness = min(1, max(view.across.length, view.down.length) / max(delta.shape))
        image = render(view, self._picture.size, functools.partial(self._cut, delta))

        def backward(image_gradient: Tensor) -> None:
            self.gradients[0] += torch.autograd.grad(image, delta, image_gradient)[0]

        return image, backward

    def source(self, view: View) -> Tensor:
        return render(view, self._picture.size, functools.partial(self._cut, None))

    def step(self, index: int) -> None:
        allowance = self._recipe.allowance
        moved = self._descent.step(
            self.values, self.gradients[0], index, allowance, self._sharpness
        )
        self.values = self._bounded(moved)

    def end(self) -> None:
        del self.gradients, self._descent
        vars(self).pop("_enlarging", None)

    def levels(self, strength: float) -> list[Tensor]:
        fields = _planes(self.values * strength)

        def change(band: slice) -> list[Tensor]:
            found = []
            for plane, (field, free) in enumerate(zip(fields, self._blocks, strict=False)):
                sizes = (band.start, band.stop, *self._picture.size)
                first, last, columns, rows = (-(-n >> plane) for n in sizes)
                field = resampled(field, 1, Span(0, rows, rows, first, last), "lanczos", rows)
                field = resampled(field, 2, Span.whole(0, columns), "lanczos", columns)
                blocks = codec.dct(field[None])
                found.append(blocks * (free[first // 8 : -(-last // 8)] if free.dim() else free))
            return found

        return levels_of(self._picture.planes, self._recipe.quality, change)

    def _cut(self, delta: Tensor | None, view: View) -> Tensor:
        """A crop and a resize of the photo with `delta`, as it would be read from the file."""
        down, across = matrices(view, self._picture.size, self._base)
        image = down @ self._base.float() @ across.T
        if delta is None:
            return image
        planes = [
            (down @ taller) @ plane @ (across @ wider).T
            for plane, (taller, wider) in zip(_planes(delta), self._enlarging, strict=False)
        ]
        return image + codec.to_colours(torch.cat(planes))

    @functools.cached_property
    def _enlarging(self) -> list[list[Tensor]]:
        """For luma and for chroma, the matrices down and across from the field to the base."""
        sizes = self._picture.size[::-1], self.values.shape[1:], self._base.shape[1:]
        axes, device = list(zip(*sizes, strict=True)), self._base.device
        return [[_enlarging(*axis, step, device) for axis in axes] for step in (1, 2)]

    def _fitted(self, delta: Tensor, eye: Eye) -> Tensor:
        """δ at the allowance, and within its other bounds."""
        return self._bounded(delta * (self._recipe.allowance / (eye(delta) + TINY)))

    def _bounded(self, delta: Tensor) -> Tensor:
        """δ within ε, within black and white, and within the mean squared error."""
        colours = codec.to_colours(delta).clamp(-self._recipe.epsilon, self._recipe.epsilon)
        colours = colours.clamp(-self._shown, 255 - self._shown)
        excess = (colours.square().mean() + TINY) / max(self._max_error, TINY)
        return codec.to_components(colours * excess.clamp(min=1).rsqrt())[: len(delta)]


def _planes(field: Tensor) -> list[Tensor]:
    return [field[:1], field[1:]] if len(field) > 1 else [field]


def _enlarging(extent: int, field: int, base: int, step: int, device: torch.device) -> Tensor:
    """The field as it is written, with a sample every `step` pixels, and as it is decoded again."""
    samples = min(base, -(-extent // step))
    written = resampling(Span.whole(0, extent, samples), "lanczos", extent, field, device)
    if samples == base:
        return written
    return resampling(Span.whole(0, extent, base), "bilinear", extent, samples, device) @ written
