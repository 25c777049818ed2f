"""The step rule of a priced δ: move where it gains the most for what it shows."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

from dctshield import pyramid
from dctshield.checks.visibility import Eye, times
from dctshield.solver.rounds import Round

TINY = 1e-20


@dataclass(frozen=True)
class Rule:
    """The constants of the step rule, which are tuned for each objective."""

    momentum: float = 0.3
    #: The last step's size, as a share of the first's.
    last_step: float = 1 / 6
    #: Sharp views are dear and so are few. Their steps are longer, by this power of their size.
    sharp_steps: float = 0.4
    #: A round starts this far above its allowance, which finds a better pattern, and ends on it.
    overshoot: float = 0.3
    #: How far a step favours spots with small gradients, from 0 (not at all) to 0.5 (fully).
    levelling: float = 0.3
    #: How hard each step turns down the spots where δ shows most.
    evening: float = 0.15
    #: Factors on the visibility of Y, Cb and Cr, for each octave of the screen from the finest.
    discounts: tuple[tuple[float, float, float], ...] = ()


#: The round trip's noise is smooth, and shows less than `Eye` expects. That holds most for fine
#: changes between blue and yellow. Coarse ones keep their price, since they would tint skin.
_SMOOTH_NOISE = tuple((0.92, 0.92 * blue, 0.92) for blue in (0.55, 0.6, 0.78, 0.95, 1))
#: By whether the objective is the round trip.
RULES = {False: Rule(), True: Rule(discounts=_SMOOTH_NOISE)}


class Descent:
    """One round of steps on a field (C, h, w), which may change only where `free` is 1."""

    def __init__(self, rule: Rule, schedule: Round, eye: Eye, free: Tensor) -> None:
        self._rule, self._round, self._eye, self._free = rule, schedule, eye, free
        self._momentum = self._activity = free.new_zeros(())

    def step(
        self, delta: Tensor, gradient: Tensor, index: int, allowance: float, sharpness: float
    ) -> Tensor:
        """δ after the round's step `index`. `sharpness` is the view's size over the field's."""
        rule, eye, steps = self._rule, self._eye, self._round.steps
        left = 1 - index / max(1, steps - 1)
        size = self._round.step_size * (rule.last_step + (1 - rule.last_step) * left)
        size *= sharpness**rule.sharp_steps
        allowance *= 1 + rule.overshoot * left * (steps > 1)

        # The direction that gains the most for what it shows, at a visibility of 1.
        direction = self._cheapest(gradient * self._free) * self._free
        local = eye.local(direction)
        scale = eye.pooled(local) + TINY
        self._momentum = rule.momentum * self._momentum + direction / scale
        self._activity = 0.8 * self._activity + local / scale.square()

        move = self._momentum * gain(self._activity, 0.01, rule.levelling, direction)
        delta = delta - move * (size * allowance / (eye(move) + TINY))

        delta *= gain(eye.local(delta), 0.1, rule.evening * size, delta)
        return delta * (allowance / (eye(delta) + TINY))

    def _cheapest(self, gradient: Tensor) -> Tensor:
        """The gradient with each band of each pixel divided by its price."""
        bands = pyramid.split(gradient / (gradient.abs().mean() + TINY), len(self._inverses))
        return pyramid.joined([times(*pair) for pair in zip(self._inverses, bands, strict=True)])

    @functools.cached_property
    def _inverses(self) -> list[Tensor]:
        return [_inverse(price) for price in self._eye.prices]


def gain(local: Tensor, least: float, power: float, like: Tensor) -> Tensor:
    """A factor for each pixel, which is small where `local` is above its mean."""
    return pyramid.stretched((local / (local.mean() + TINY) + least) ** -power, like)


def _inverse(matrices: Tensor) -> Tensor:
    """Of symmetric matrices (C, C, h, w)."""
    if len(matrices) == 1:
        return 1 / matrices
    # Plane by plane, since `torch.linalg` is many times slower on millions of small matrices.
    cofactors = torch.empty_like(matrices)
    for row, column in itertools.product(range(3), repeat=2):
        above, below = matrices[row - 2], matrices[row - 1]
        torch.mul(above[column - 2], below[column - 1], out=cofactors[row, column])
        cofactors[row, column].addcmul_(above[column - 1], below[column - 2], value=-1)
    return cofactors.div_((cofactors[0] * matrices[0]).sum(0))
