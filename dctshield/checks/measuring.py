"""The check under all of a run's VAEs."""

from __future__ import annotations

from torch import Tensor

from dctshield.checks.checker import Checker
from dctshield.checks.control import with_noise
from dctshield.figures import Measured
from dctshield.picture import Picture
from dctshield.settings import Settings
from dctshield.solver.solver import Solver
from dctshield.views.draw import Views


class Check:
    """Measures files made from one photo, on the thread that owns the device.

    It takes the preset's views, and measures the round trip if that is the preset's objective.
    For a `served` copy it takes the ends of the edit range, and always measures the round trip.
    """

    def __init__(
        self, picture: Picture, settings: Settings, solver: Solver, *, served: bool = False
    ) -> None:
        recipe, models = settings.recipe, solver.models
        self._picture, self._checkers = picture, {}
        for index, family in enumerate(settings.families):
            views = Views("served" if served else recipe.views, picture.size, family.edit_range)
            decoder = models.round_trips[index].decoder if served or recipe.is_round_trip else None
            self._checkers[family.name] = Checker(
                picture, views, solver.memory, models.encoders[index], decoder
            )

    def measure(self, file: Tensor) -> dict[str, Measured]:
        """By family, for 8-bit planes (C, H, W). The control is not measured yet."""
        return {name: checker.measure(file) for name, checker in self._checkers.items()}

    def with_controls(self, measured: dict[str, Measured], psnr: float) -> dict[str, Measured]:
        """What `measure` last gave, with the figures of random noise of the file's `psnr`."""
        control = with_noise(self._picture.planes, psnr, self._picture.subject)
        return {n: self._checkers[n].with_control(found, control) for n, found in measured.items()}
