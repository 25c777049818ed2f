"""The one settings type of the library, the transforms, the command line and the template."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from dctshield.errors import SettingsError
from dctshield.figures import Likeness, Measured
from dctshield.models.families import DEFAULT_RANGE, FAMILIES, Family, family_of
from dctshield.options import Limit, at_least, check_options, option, options_of, positive
from dctshield.presets import PRESETS, Recipe
from dctshield.renditions import SUFFIXES, Rendition

#: The shortest side that a view may have: two latent cells.
MIN_SIDE = 16

#: Raised when a release changes what the same recipe writes; older outputs then count as outdated.
METHOD_VERSION = 1

_RECIPE_FIELDS = (
    "quality",
    "epsilon",
    "steps",
    "max_ratio",
    "step_size",
    "channels",
    "distortion_price",
    "max_likeness",
    "objective",
)
#: The recipe's fields that `recipe_hash` counts only where they differ from their defaults.
_LATER_RECIPE_FIELDS = ("objective", "max_likeness", "proposal")
_NUMBERS: dict[Any, Any] = {int: (Integral, "a whole number"), float: (Real, "a number")}
#: The fields that leave a photo's main file as it is.
_NEUTRAL_FIELDS = ("device", "batch_size", "tuning", "max_bytes", "max_pixels", "renditions")
#: The fields that decide which models are loaded. All others may differ from photo to photo.
MODEL_FIELDS = (
    *("objective", "target", "diffusion_model", "against", "vae", "proposer"),
    *("device", "batch_size", "tuning"),
)
#: The fields that `recipe_hash` always counts. Any other counts only where it is set, so that a new
#: field leaves every stored hash as it is.
_HASHED_FIELDS = (
    *("preset", "objective", "target", "diffusion_model", "vae"),
    *("edit_range", "max_side", "format", "metadata"),
)
_LIMITS: dict[str, Limit] = {
    **dict.fromkeys(("batch_size", "max_bytes", "max_pixels"), at_least(1)),
    **dict.fromkeys(("max_ratio", "max_likeness"), ("above 0", lambda v: v > 0)),
    "steps": at_least(0),
    "proposer": ("a file or none", bool),
    "renditions": (
        f"at most 16, with sides of {MIN_SIDE} or more",
        lambda v: len(v) <= 16 and all(rendition.side >= MIN_SIDE for rendition in v),
    ),
    "quality": at_least(1, 100),
    "epsilon": positive(255),
    "step_size": positive(),
    "distortion_price": at_least(0),
    "min_psnr": ("above 0 and below 100", lambda v: 0 < v < 100),
    "max_side": at_least(MIN_SIDE),
    "against": (f"among {', '.join(FAMILIES)}", lambda v: set(v) <= set(FAMILIES)),
    "vae": ("a hub name or a folder", all),
    "edit_range": (
        f"MIN-MAX with {MIN_SIDE} <= MIN <= MAX",
        lambda v: len(v) == 2 and MIN_SIDE <= v[0] <= v[1],
    ),
    "device": ("auto, cpu, mps, cuda or cuda:N", re.compile(r"auto|cpu|mps|cuda(:\d+)?").fullmatch),
}


def parse_range(text: str) -> tuple[int, int]:
    """Read `512-1024`, or `512` for one size."""
    match = re.fullmatch(r"\s*(\d+)\s*(?:[-\u2013]\s*(\d+)\s*)?", text)
    if not match:
        raise SettingsError(f"edit_range must look like 512-1024, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A preset and what the user overrides in it. `None` leaves the preset's value."""

    preset: str = option("robust", "what to protect against", choices=tuple(PRESETS))
    quality: int | None = option(None, "JPEG quality, 1-100", parse=int)
    epsilon: float | None = option(
        None,
        "the largest change: grey levels for robust, strong and scramble, else JPEG levels",
        parse=float,
    )
    steps: int | None = option(
        None,
        "exactly this many solver steps a photo, after the proposer's pass; 0 is the pass alone",
        parse=int,
    )
    proposer: str | None = option(
        None,
        "weights from dctshield train for the one pass; none lets the solver start from nothing",
        metavar="FILE",
    )
    max_ratio: float | None = option(
        None, "a photo whose latent_ratio stays above this is weak; inf turns it off", parse=float
    )
    max_likeness: float | None = option(
        None,
        "for scramble, a photo whose round trip keeps more than this share of the source's "
        "likeness is weak; inf turns it off",
        parse=float,
    )
    step_size: float | None = option(None, "size of the first step", parse=float)
    channels: str | None = option(None, "components to perturb", choices=("ycbcr", "y"))
    distortion_price: float | None = option(
        None, "price of visible noise: 2 is about 3 dB cleaner than 1, and weaker", parse=float
    )
    min_psnr: float | None = option(
        None,
        "no output is noisier than this; one that then misses its limit is weak",
        parse=float,
        metavar="DB",
    )
    objective: str | None = option(
        None,
        "shrink the latent, spoil what its decoder gives back, pull the latent to the target's, "
        "or pull a diffusion edit to the target (default: round-trip for scramble, else norm)",
        choices=("norm", "round-trip", "target", "diffusion"),
    )
    target: str | None = option(
        None, "image for the target and diffusion objectives (default: flat grey)", metavar="URL"
    )
    diffusion_model: str | None = option(
        None, "pipeline for the diffusion objective, by hub name or folder", metavar="MODEL"
    )
    against: tuple[str, ...] = option(
        (),
        f"editor families, with commas: {', '.join(FAMILIES)} (default: sd15, unless vae is given)",
        metavar="NAMES",
        repeatable=True,
    )
    vae: tuple[str, ...] = option(
        (),
        "any other encoder: hub name, name@revision or folder; repeat for several",
        metavar="MODEL",
        repeatable=True,
    )
    edit_range: tuple[int, int] | None = option(
        None,
        "long sides to which editors shrink a photo (default: each family's own, or 512-1024)",
        parse=parse_range,
        metavar="MIN-MAX",
    )
    max_side: int | None = option(
        None, "shrink photos to this long side first", parse=int, metavar="PIXELS"
    )
    format: str = option(
        "auto",
        "output format; auto is JPEG, or PNG for transparency and the paper presets",
        choices=("auto", *SUFFIXES),
    )
    renditions: tuple[Rendition, ...] = option(
        (),
        "more files of each photo, by long side and format, as in 1200,640,640.webp",
        metavar="SIZES",
        repeatable=True,
    )
    metadata: str = option(
        "safe",
        "safe keeps credit, caption, keywords, date and camera, and drops GPS, serial numbers and "
        "the names of tagged people; credit keeps only author, copyright, licence and opt-outs",
        choices=("safe", "all", "credit", "none"),
    )
    device: str = option("auto", "auto, cpu, mps, cuda or cuda:N")
    batch_size: int | None = option(
        None, "photos solved together (default: from free memory)", parse=int
    )
    tuning: str = option(
        "auto", "off runs the encoder in fp32 as diffusers ships it", choices=("auto", "off")
    )
    max_bytes: int = option(2**30, "refuse larger files", parse=int, metavar="BYTES")
    max_pixels: int = option(300_000_000, "refuse larger photos", parse=int, metavar="PIXELS")

    def __post_init__(self) -> None:
        self._normalise()
        check_options(self, **_LIMITS)
        self._check_combinations()

    @property
    def recipe(self) -> Recipe:
        """The preset with the overrides applied."""
        changes = {n: getattr(self, n) for n in _RECIPE_FIELDS if getattr(self, n) is not None}
        if self.steps is not None:
            changes["extra_steps"] = 0
        if self.format != "auto":
            changes["whole"] = self.format == "jpeg"
        return PRESETS[self.preset].changed(**changes, proposer=self.proposer)

    @property
    def families(self) -> tuple[Family, ...]:
        """The encoders to protect against, each with the sizes at which it is to be met."""
        asked = [*(FAMILIES[name] for name in self.against), *map(family_of, self.vae)]
        return tuple(
            dataclasses.replace(family, edit_range=self.edit_range or family.edit_range)
            for family in dict.fromkeys(asked or [FAMILIES["sd15"]])
        )

    @property
    def settings_hash(self) -> str:
        """Names what the user asked for. No release changes it, nor do device and batch size."""
        return _digest(self._asked())

    @property
    def recipe_hash(self) -> str:
        """Names what this release does with these settings.

        Work is due again only if both hashes differ from a stored row's. If this one alone
        differs, the product has changed and the row is outdated.
        """
        rest = {n: v for n, v in self._asked().items() if n not in _RECIPE_FIELDS}
        rest |= {n: v for n, v in self._spelled().items() if n in _HASHED_FIELDS}
        recipe = dataclasses.asdict(self.recipe)
        for name in _LATER_RECIPE_FIELDS:
            if recipe[name] == getattr(Recipe, name):
                del recipe[name]
        numbers = {n: float(v) for n, v in recipe.items() if isinstance(v, Real)}
        return _digest({**rest, **recipe, **numbers, "method": METHOD_VERSION})

    def limit(self, name: str, control: float | None = None) -> float:
        """The highest ratio that passes under the encoder of this name in `latent_ratios`.

        `control` is the ratio of the source with random noise of the file's PSNR. A file must be
        below that too, so that such noise never passes: with a limit of 0.90, by 5%.
        """
        family = FAMILIES.get(name, FAMILIES["sd15"])
        limit = self.max_ratio or family.max_ratio or self.recipe.max_ratio
        if control is None or limit >= 1:
            return limit
        return min(limit, control * (1 - family.control_share * (1 - limit)))

    def is_weak(
        self,
        ratios: Mapping[str, float],
        controls: Mapping[str, float],
        psnr: float,
        likeness: Likeness | None = None,
    ) -> bool:
        """Whether a file with these figures must stay unpublished.

        Under the objective `round-trip` its `likeness` is judged, and under any other its
        `ratios`, which are by encoder.
        """
        if self.recipe.is_round_trip:
            misses = [(likeness.share if likeness else 1) > self.recipe.max_likeness]
        else:
            misses = [ratio > self.limit(n, controls.get(n)) for n, ratio in ratios.items()]
        return any(misses) or psnr < (self.min_psnr or 0)

    def misses(self, measured: Mapping[str, Measured], psnr: float) -> bool:
        """`is_weak`, for what the check has measured under each encoder."""
        return any(
            self.is_weak({name: ratio}, {name: control} if control else {}, psnr, likeness)
            for name, (ratio, control, likeness) in measured.items()
        )

    def for_rendition(self, rendition: Rendition) -> Settings:
        """The settings under which one of the `renditions` is made."""
        side = min(rendition.side, self.max_side or rendition.side)
        kind = self.format if rendition.format == "auto" else rendition.format
        return dataclasses.replace(self, max_side=side, format=kind, renditions=())

    def with_preset(self, preset: str | None) -> Settings:
        """These settings under a manifest row's preset; an empty one changes nothing."""
        if not preset or preset == self.preset:
            return self
        return dataclasses.replace(self, preset=preset)

    def _asked(self) -> dict[str, Any]:
        """The fields that decide the output and are not at their defaults."""
        values = self._spelled()
        defaults = vars(Settings()) if values["against"] else Settings()._spelled()
        defaults = defaults | {"objective": PRESETS[self.preset].objective}
        return {name: value for name, value in values.items() if value != defaults[name]}

    def _spelled(self) -> dict[str, Any]:
        """The fields that decide the output, in one spelling. `sd15` alone counts as its VAE."""
        values = {name: v for name, v in vars(self).items() if name not in _NEUTRAL_FIELDS}
        values["objective"] = self.recipe.objective
        if set(self.against) <= {"sd15"}:
            models = tuple(family.model for family in self.families)
            values.update(against=(), vae=models, edit_range=self.edit_range or DEFAULT_RANGE)
        return values

    def _normalise(self) -> None:
        vae: Any = self.vae
        names: Any = [vae] if isinstance(vae, str | os.PathLike) else vae
        object.__setattr__(self, "vae", tuple(dict.fromkeys(map(os.fspath, names))))
        against: Any = self.against
        listed = against if isinstance(against, str) else ",".join(against)
        families = re.findall(r"[^,\s]+", listed.lower())
        object.__setattr__(self, "against", tuple(sorted(set(families), key=_table_order)))
        if sides := self.edit_range:
            pair = parse_range(sides) if isinstance(sides, str) else tuple(sides)
            object.__setattr__(self, "edit_range", pair)
        asked: Any = self.renditions
        listed = asked if isinstance(asked, str) else ",".join(map(_spelling, asked))
        renditions = set(map(Rendition.parse, re.findall(r"[^,\s]+", listed)))
        largest_first = sorted(renditions, key=lambda one: (-one.side, str(one)))
        object.__setattr__(self, "renditions", tuple(largest_first))
        for name in ("target", "proposer"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, os.fspath(getattr(self, name)))
        for name, spec in options_of(type(self)).items():
            value = getattr(self, name)
            if value is not None and spec.parse in (int, float):
                if not isinstance(value, _NUMBERS[spec.parse][0]):
                    raise SettingsError(f"{name} must be {_NUMBERS[spec.parse][1]}, not {value!r}")
                object.__setattr__(self, name, spec.parse(str(value)))

    def _check_combinations(self) -> None:
        recipe = self.recipe
        if recipe.budget == "levels" and recipe.whole and recipe.epsilon % 1:
            raise SettingsError(
                f"JPEG holds whole levels, so epsilon cannot be {recipe.epsilon}; "
                "the format png takes any epsilon"
            )
        if self.target is not None and self.objective not in ("target", "diffusion"):
            raise SettingsError("target is used only with objective target or diffusion")
        if self.steps == 0 and self.proposer == "none":
            raise SettingsError("steps 0 is the proposer's pass alone, so it needs a proposer")
        if (self.objective == "diffusion") != (self.diffusion_model is not None):
            raise SettingsError("objective diffusion and diffusion_model go together")


def _spelling(rendition: Any) -> str:
    """Of a rendition that is given as text, a number, or a pair as JSON stores it."""
    return str(Rendition(*rendition) if isinstance(rendition, list | tuple) else rendition)


def _table_order(name: str) -> int:
    return [*FAMILIES, name].index(name)


def _digest(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
