"""Roughly how long a photo will take, before any has been timed."""

from __future__ import annotations

import functools
import random
import time
import weakref

import torch

from dctshield.settings import Settings
from dctshield.solver.objectives import Context, Objective
from dctshield.solver.rounds import rounds_of
from dctshield.solver.solver import Solver
from dctshield.views.draw import Views
from dctshield.views.view import shrunk

_timed: weakref.WeakKeyDictionary[Objective, float] = weakref.WeakKeyDictionary()


def estimate(size: tuple[int, int], settings: Settings, solver: Solver) -> float:
    """The seconds of the first round and the check, for a photo of (width, height)."""
    size, recipe = shrunk(size, settings.max_side or max(size)), settings.recipe
    steps = rounds_of(settings, size, solver.models.proposer(recipe) is not None)[0].steps
    objectives = solver.call(lambda: solver.models.objectives(recipe))
    seconds, rng = 0.0, random.Random(0)
    for family, objective in zip(settings.families, objectives, strict=True):
        views = Views(recipe.views, size, family.edit_range)
        drawn = [views.draw(step, rng) for step in range(steps)]
        if objective not in _timed:
            _timed[objective] = solver.call(functools.partial(_pixel_seconds, objective, solver))
        # A check view takes two forward passes, which cost as much as one gradient.
        seconds += _timed[objective] * sum(view.area for view in (*drawn, *views.checks((0, 0))))
    return seconds


def _pixel_seconds(objective: Objective, solver: Solver) -> float:
    """The time of a gradient pass, for each pixel of its view."""
    side = 96 if solver.device.type == "cpu" else 512
    images = torch.full((1, 3, side, side), 128.0, device=solver.device)
    for _ in range(2):  # The first sets the kernels up.
        started = time.perf_counter()
        objective.gradients(images, [Context(lambda: images[0])]).cpu()
    return (time.perf_counter() - started) / side**2
