"""Counts of what a photo's first round and its check ask of a device. Nothing is computed."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from dctshield import Settings
from dctshield.models.vae import Encoder
from dctshield.photos import Photo
from dctshield.solver.delta import Round
from dctshield.solver.objectives import Objective
from dctshield.solver.search import Search
from dctshield.solver.solver import MAX_TILE

META = torch.device("meta")


class _Counting(TorchDispatchMode):
    """Products count in full, and any other operation as one for each value that it gives."""

    def __init__(self) -> None:
        super().__init__()
        self.part, self.flops, self.calls = "", Counter(), Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if formula := flop_registry.get(func.overloadpacket):
            self.flops[self.part] += formula(*args, **kwargs or {}, out_val=result)
        elif isinstance(result, torch.Tensor) and not func.is_view:
            self.flops[self.part] += result.numel()
        self.calls[self.part] += not func.is_view
        return result


def count(photo: Photo, settings: Settings) -> tuple[Counter[str], Counter[str], int]:
    """By part, arithmetic operations and eager kernels; and the pixels of the steps' views."""
    recipe, pixels = settings.recipe, 0
    objective = Objective(Encoder(settings.families[0], META, tune=False))
    search = Search(photo, settings)
    search.begin(Round(recipe.steps, recipe.step_size), META)
    with _Counting() as counting:
        for _ in range(recipe.steps):
            for due in search.passes(MAX_TILE):
                counting.part = "views"
                image, backward = search.render(due.view)
                counting.part = "encoder"
                gradient = objective.gradients(image[None], [None], [0])[0]
                counting.part = "views"
                backward(gradient)
                pixels += due.view.area
            counting.part = "price"
            search.step()
        counting.part = "check"
        views = search.views[0].checks((0, 0))
        # The source and the file in each view, and the control in one, at worst the largest.
        for view in (*views, *views, max(views, key=lambda view: view.area)):
            objective.encoder(torch.empty(1, 3, *view.shape, device=META))
    return counting.flops, counting.calls, pixels
