"""What can be evaluated, and how it is named: `NAME` or `NAME:key=value,key=value`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dctshield.errors import SettingsError
from dctshield.options import options_of, positive, require
from dctshield.presets import PRESETS
from dctshield.settings import Settings

#: For each name, its parameters and their defaults. A default of None leaves a preset's own value.
Catalogue = Mapping[str, Mapping[str, Any]]

_PRESET_PARAMETERS = dict.fromkeys(
    (
        *("quality", "epsilon", "steps", "step_size", "max_ratio", "channels"),
        *("distortion_price", "max_likeness", "format", "objective"),
    )
)

#: Their ε counts 255ths of a pixel's range.
BASELINES: Catalogue = {
    "photoguard": {"epsilon": 16, "steps": 1000},
    "advdm": {"epsilon": 16, "steps": 100},
    "mist": {"epsilon": 16, "steps": 100},
    "sds": {"epsilon": 16, "steps": 100},
    "diffusionguard": {"epsilon": 16, "steps": 800},
}
METHODS: Catalogue = {**dict.fromkeys(PRESETS, _PRESET_PARAMETERS), **BASELINES}

NO_PURIFIER = "none"
JPEG_QUALITIES = {f"jpeg{quality}": quality for quality in (65, 75, 85, 95)}
PURIFIERS: Catalogue = {
    NO_PURIFIER: {},
    **{name: {} for name in JPEG_QUALITIES},
    "resize": {"scale": 0.5},
    "crop": {},
    "noise": {"sigma": 0.05},
    "advclean": {},
    "impress": {"steps": 1000},
    "upscale": {"steps": 75},
}

ROUND_TRIP = "round-trip"
INPAINT = "inpaint"
EDITORS: Catalogue = {
    ROUND_TRIP: {},
    "ip2p": {"steps": 50, "guidance": 7.5, "image_guidance": 1.5},
    INPAINT: {"steps": 50, "guidance": 7.5},
    "img2img": {"steps": 50, "guidance": 7.5, "strength": 0.5},
}

METRICS: Catalogue = {
    name: {} for name in ("psnr", "ssim", "likeness", "vifp", "lpips", "fid", "clip", "dino")
}

_MAXIMA = {"epsilon": 255, "scale": 1, "sigma": 1, "strength": 1}


class Choice(NamedTuple):
    """A name from a catalogue, with the parameters that were given."""

    name: str
    given: Mapping[str, Any]
    defaults: Mapping[str, Any]

    @property
    def values(self) -> dict[str, Any]:
        return {**self.defaults, **self.given}

    @property
    def label(self) -> str:
        """Its one spelling, in rows, tables and plots."""
        pairs = [
            f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in sorted(self.given.items())
            if value != self.defaults[key]
        ]
        return f"{self.name}:{','.join(pairs)}" if pairs else self.name

    def changed(self, **values: Any) -> Choice:
        return self._replace(given={**self.given, **values})


def parse_choices(texts: Iterable[str], catalogue: Catalogue, noun: str) -> list[Choice]:
    """Read texts such as `robust,fast:channels=y,quality=85`. A repeated choice counts once."""
    choices: list[Choice] = []
    for text in texts:
        for index, part in enumerate(text.lower().replace(" ", "").strip(",").split(",")):
            pair = part
            if not index or ":" in part or "=" not in part:
                name, _, pair = part.partition(":")
                if name not in catalogue:
                    known = ", ".join(catalogue)
                    raise SettingsError(f"there is no {noun} {name!r}; choose from {known}")
                choices.append(Choice(name, {}, catalogue[name]))
            if pair:
                choices[-1] = choices[-1].changed(**_parameter(choices[-1], pair))
    return list({choice.label: choice for choice in choices}.values())


def _parameter(choice: Choice, pair: str) -> dict[str, Any]:
    key, _, text = pair.partition("=")
    key = key.replace("-", "_")
    if key not in choice.defaults:
        known = ", ".join(choice.defaults) or "none"
        raise SettingsError(f"{choice.name} has no parameter {key!r}; it takes {known}")
    default = choice.defaults[key]
    parse = options_of(Settings)[key].parse if default is None else type(default)
    try:
        value = parse(text)
    except ValueError:
        noun = "a whole number" if parse is int else "a number"
        raise SettingsError(f"{key} of {choice.name} must be {noun}, not {text!r}") from None
    if default is not None:  # A preset's values are checked by `Settings`.
        require(f"{key} of {choice.name}", value, positive(_MAXIMA.get(key, math.inf)))
    return {key: value}
