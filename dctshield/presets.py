"""Presets: each is a complete recipe for the optimiser, as data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

#: Below this, a lower price of visible noise changes nothing.
_LEAST_PRICE = 1 / 64
#: The views that take the place of others, by whether the objective is the round trip.
_VIEWS_FOR: dict[bool, dict[str, Any]] = {True: {"edits": "grids"}, False: {"grids": "edits"}}


@dataclass(frozen=True)
class Recipe:
    """Everything that the optimiser needs to know about a preset."""

    quality: int
    epsilon: float
    steps: int
    step_size: float
    max_ratio: float
    #: Steps that a photo that misses its limit may take after the first `steps`.
    extra_steps: int = 0
    #: `levels` bounds δ by ε levels. `visibility` spends `allowance`, within ε grey levels.
    budget: Literal["levels", "visibility"] = "levels"
    #: `own` is the photo as written, and `edits` what editors make of it. `edits+crops` adds
    #: cut-outs. `grids` is `edits` for the round trip, whose harm depends on the latent's grid.
    views: Literal["own", "edits", "edits+crops", "grids"] = "own"
    #: How a δ of levels steps: by the gradient's sign, or by that of a momentum.
    rule: Literal["paper", "short"] = "short"
    channels: str = "ycbcr"
    #: Divides the squared visibility that is allowed.
    distortion_price: float = 0.0
    #: Whether δ is rounded to whole levels, which a JPEG can hold.
    whole: bool = True
    needs_mask: bool = False
    objective: str = "norm"
    #: The limit under the objective `round-trip`, as a share of the source's likeness.
    max_likeness: float = 0.97
    #: What the proposer's pass is, if there is one for the VAE: the `result` that takes the place
    #: of `steps`, or the `start` of those steps.
    proposal: Literal["none", "start", "result"] = "none"

    def changed(self, proposer: str | None, **changes: Any) -> Recipe:
        """This recipe with a user's values, and with what follows from their objective."""
        recipe = replace(self, **changes)
        if recipe.objective != self.objective:
            views = _VIEWS_FOR[recipe.is_round_trip].get(self.views, self.views)
            recipe = replace(recipe, views=views, proposal="none")
        if proposer == "none":
            return replace(recipe, proposal="none")
        if proposer and recipe.budget == "visibility" and recipe.proposal == "none":
            return replace(recipe, proposal="result")
        return recipe

    @property
    def is_round_trip(self) -> bool:
        """Whether files are judged by their round trip's likeness, and not by the latent's norm."""
        return self.objective == "round-trip"

    @property
    def allowance(self) -> float:
        """The visibility that noise may reach."""
        if self.budget == "levels" and not self.distortion_price:
            return math.inf
        return max(self.distortion_price, _LEAST_PRICE) ** -0.5


_PAPER = Recipe(
    quality=95, epsilon=1, steps=1000, step_size=0.1, max_ratio=0.85, rule="paper", whole=False
)
_ROBUST = Recipe(
    quality=95,
    epsilon=32,
    steps=32,
    step_size=0.6,
    max_ratio=0.9,
    extra_steps=16,
    budget="visibility",
    views="edits",
    distortion_price=1.0,
    proposal="result",
)

PRESETS: dict[str, Recipe] = {
    "robust": _ROBUST,
    "strong": replace(
        _ROBUST,
        epsilon=64,
        steps=48,
        extra_steps=24,
        max_ratio=0.85,
        distortion_price=0.2,
        views="edits+crops",
        proposal="start",
    ),
    "scramble": replace(
        _ROBUST,
        epsilon=48,
        steps=64,
        step_size=0.5,
        extra_steps=0,
        distortion_price=0.41,
        views="grids",
        objective="round-trip",
        proposal="none",
    ),
    "fast": Recipe(quality=95, epsilon=1, steps=50, step_size=0.6, max_ratio=0.85, extra_steps=50),
    "paper": _PAPER,
    "paper-y": replace(_PAPER, quality=85, channels="y"),
    "paper-mask": replace(_PAPER, quality=90, needs_mask=True),
}
