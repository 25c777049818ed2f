"""Options settled into the exact list of experiments."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from dctshield.errors import SettingsError
from dctshield.evaluation import choices
from dctshield.evaluation.choices import Choice, parse_choices
from dctshield.evaluation.request import EvaluationOptions
from dctshield.settings import Settings

_PAPER_SIDE = 512
#: The paper's sweeps: multiples of a preset's ε, and the baselines' own values.
_PRESET_SWEEP = (0.8, 1.0, 1.2, 1.4)
_BASELINE_SWEEP = (10, 12, 14, 16)

_GRIDS = {
    "quick": {
        "method": ("robust", "fast"),
        "purifier": ("jpeg75", "resize", "crop", "advclean"),
        "editor": (choices.ROUND_TRIP,),
    },
    "paper": {
        "method": ("paper", "paper-y", "paper-mask", *choices.BASELINES),
        "purifier": tuple(name for name in choices.PURIFIERS if name != "resize"),
        "editor": ("ip2p", choices.INPAINT),
    },
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """One way to protect a photo, at one budget."""

    name: str
    label: str
    #: The label of the method whose sweep this is a point of; else its own.
    series: str
    epsilon: float
    steps: int
    #: None for a baseline.
    settings: Settings | None

    @property
    def swept(self) -> bool:
        return self.series != self.label

    @property
    def needs_mask(self) -> bool:
        return self.settings.recipe.needs_mask if self.settings else self.name == "diffusionguard"


class Protocol:
    """Raises `SettingsError` for any mistake that shows without a photo or a model.

    Of `settings`, `steps` holds for each method that does not give its own.
    """

    def __init__(self, options: EvaluationOptions, settings: Settings) -> None:
        paper = options.protocol == "paper"
        side = settings.max_side or (_PAPER_SIDE if paper else settings.families[0].edit_range[1])
        self.options = options
        self.settings = dataclasses.replace(settings, max_side=side)
        self.side: int = side
        self.square = options.square or paper
        self.edit_side = options.edit_side or settings.families[0].edit_range[0]
        self.purifiers = self._chosen("purifier", choices.PURIFIERS, choices.NO_PURIFIER)
        self.editors = self._chosen("editor", choices.EDITORS)
        metrics = parse_choices(options.metric or choices.METRICS, choices.METRICS, "metric")
        self.metrics = [metric.name for metric in metrics]
        chosen = self._chosen("method", choices.METHODS)
        methods = {choice.label: self._method(choice, choice.label) for choice in chosen}
        for choice in chosen if options.sweep or paper else ():
            for method in self._sweep(choice, methods[choice.label]):
                methods.setdefault(method.label, method)
        self.methods = list(methods.values())
        for editor in self.editors:
            if editor.values.get("steps", 1) * editor.values.get("strength", 1) < 1:
                raise SettingsError(f"{editor.label} takes no step: raise steps or strength")

    def describe(self) -> dict[str, Any]:
        """Everything that decides a photo's figures, as JSON values."""
        grid = ("protocol", "method", "purifier", "editor", "metric", "sweep", "sample")
        return {
            **{k: v for k, v in dataclasses.asdict(self.options).items() if k not in grid},
            "side": self.side,
            "square": self.square,
            "edit_side": self.edit_side,
            "edit_range": self.settings.families[0].edit_range,
            "vae": tuple(family.model for family in self.settings.families),
            "methods": {
                method.label: {
                    "series": method.series,
                    "epsilon": method.epsilon,
                    "steps": method.steps,
                    "recipe_hash": method.settings and method.settings.recipe_hash,
                }
                for method in self.methods
            },
            "purifiers": {choice.label: choice.values for choice in self.purifiers},
            "editors": {choice.label: choice.values for choice in self.editors},
            "metrics": self.metrics,
        }

    def _chosen(self, kind: str, catalogue: choices.Catalogue, *always: str) -> list[Choice]:
        texts = getattr(self.options, kind) or _GRIDS[self.options.protocol][kind]
        return parse_choices((*always, *texts), catalogue, kind)

    def _method(self, choice: Choice, series: str) -> Method:
        settings = None
        if choice.name in choices.BASELINES:
            epsilon = choice.values["epsilon"]
            steps = choice.given.get("steps") or self.settings.steps or choice.values["steps"]
        else:
            settings = self._settings(choice)
            epsilon, steps = settings.recipe.epsilon, settings.recipe.steps
        return Method(
            name=choice.name,
            label=choice.label,
            series=series,
            epsilon=float(epsilon),
            steps=steps,
            settings=settings,
        )

    def _settings(self, choice: Choice) -> Settings:
        values = {"objective": self.options.objective, **choice.given}
        if values["objective"] in ("target", "diffusion"):
            values["target"] = self.options.target
        if values["objective"] == "diffusion":
            values["diffusion_model"] = self.options.diffusion_model
        try:
            return dataclasses.replace(self.settings, preset=choice.name, **values)
        except SettingsError as error:
            raise SettingsError(f"method {choice.label}: {error}") from None

    def _sweep(self, choice: Choice, method: Method) -> Iterator[Method]:
        """The other points of a method's curve. A preset's keep δ continuous, as PNG."""
        if method.settings is None:
            points = [choice.changed(epsilon=epsilon) for epsilon in _BASELINE_SWEEP]
        else:
            whole = method.settings.recipe.whole
            continuous = choice.changed(format="png") if whole else choice
            points = [
                continuous.changed(epsilon=round(factor * method.epsilon, 4))
                for factor in _PRESET_SWEEP
                if whole or factor != 1
            ]
        return (self._method(point, method.label) for point in points)
