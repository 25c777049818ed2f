"""How the settings of a run differ from those under which a photo was protected."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from dctshield import Settings, SettingsError
from dctshield.options import options_of
from dctshield_transforms import locations
from dctshield_transforms.archive.records import File, Making

#: These judge a file. Any other setting but `metadata` decides its pixels.
FLOORS = ("max_ratio", "min_psnr")


def making_of(settings: Settings, target_sha256: str | None, limits: str | None) -> Making:
    ranges = ["{}-{}".format(*family.edit_range) for family in settings.families]
    return Making(
        preset=settings.preset,
        vae=",".join(family.model for family in settings.families),
        edit_range=",".join(ranges if len(set(ranges)) > 1 else ranges[:1]),
        settings=as_json(settings),
        settings_hash=settings.settings_hash,
        recipe_hash=settings.recipe_hash,
        target_sha256=target_sha256,
        limits=limits,
    )


def as_json(settings: Settings) -> str:
    """The settings that decide a file and are not at their defaults, without secrets."""
    return json.dumps(storable(settings._asked()), sort_keys=True)


def storable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings by name, as JSON can hold them and `from_stored` reads them."""
    stored = {name: "inf" if value == math.inf else value for name, value in values.items()}
    if stored.get("target"):
        stored["target"] = locations.public(stored["target"])
    return stored


def from_stored(values: Mapping[str, Any]) -> Settings:
    known = {name: value for name, value in values.items() if name in options_of(Settings)}
    if known.get("max_ratio") == "inf":
        known["max_ratio"] = math.inf
    return Settings(**known)


@dataclasses.dataclass(frozen=True)
class Change:
    """From a record's settings to a run's. Differences are in words, as the user is shown them."""

    old: Making
    new: Making
    #: The differences that would give other pixels.
    pixels: tuple[str, ...] = ()
    #: The floors that differ, by name.
    floors: Mapping[str, str] = dataclasses.field(default_factory=dict)
    metadata: bool = False
    #: Whether this release would make another file even from the old settings.
    outdated: bool = False

    def __bool__(self) -> bool:
        """Whether the user asks for anything else than they did."""
        return bool(self.pixels or self.floors or self.metadata)

    def is_weak(self, file: File) -> bool:
        """Judge a file again by the floors that the user has changed.

        A preset's default floor may change with a release, and that alone unpublishes nothing.
        """
        weak = file.status == "weak"
        if not self.floors:
            return weak
        ratios = file.latent_ratios or {"": file.latent_ratio}
        return _settings(self.new).is_weak(
            ratios if weak or "max_ratio" in self.floors else {},
            file.control_ratios,
            file.psnr if weak or "min_psnr" in self.floors else math.inf,
        )

    def could_pass(self, file: File) -> bool:
        """Whether a solve would give a file that misses the new floors other pixels."""
        second_round = file.status != "weak" and _settings(self.new).recipe.extra_steps
        return "min_psnr" in self.floors or bool(second_round)

    def adopting(self, names: Iterable[str]) -> Making:
        """The old making with some of the new settings, for a file that was not solved again."""
        if not self.old.settings:
            return self.old
        new = _settings(self.new)
        settings = dataclasses.replace(_settings(self.old), **{n: getattr(new, n) for n in names})
        making = making_of(settings, self.old.target_sha256, self.old.limits)
        return making._replace(recipe_hash=self.old.recipe_hash) if self.outdated else making


@functools.lru_cache(1024)
def between(old: Making, new: Making) -> Change:
    """Two spellings of one setting are no change, and nor is a preset's own value given by hand."""
    target = ("the --target image (other bytes)",) * (old.target_sha256 != new.target_sha256)
    if old.recipe_hash == new.recipe_hash and not old.settings:
        return Change(old, new, target)
    try:
        before, after = _settings(old), _settings(new)
    except SettingsError:
        unknown = f"the settings (were {old.settings_hash}, which no run file explains)"
        return Change(old._replace(settings=None), new, (unknown, *target))
    plain = _plain(before), _plain(after)
    pixels: Iterable[str] = ()
    if plain[0].recipe_hash != plain[1].recipe_hash:
        differing = [n for n in options_of(Settings) if len({getattr(s, n) for s in plain}) > 1]
        decisive = {*before._asked(), *after._asked()}
        pixels = _differences(before, after, (n for n in differing if n in decisive)).values()
    return Change(
        old,
        new,
        pixels=(*pixels, *target),
        floors=_differences(before, after, FLOORS),
        metadata=before.metadata != after.metadata,
        outdated=old.recipe_hash not in (new.recipe_hash, before.recipe_hash),
    )


def is_outdated(making: Making) -> bool:
    """Whether this release may do something else with a making's settings."""
    try:
        return making.recipe_hash != _settings(making).recipe_hash
    except SettingsError:
        return True


@functools.lru_cache(1024)
def solve_hash(making: Making) -> str:
    """Names all in a making that a solve's pixels and its verdict depend on."""
    settings = _settings(making)
    floors = [getattr(settings, name) for name in FLOORS]
    return f"{_plain(settings).recipe_hash} {floors} {making.target_sha256}"


@functools.lru_cache(1024)
def _settings(making: Making) -> Settings:
    if not making.settings:
        raise SettingsError("the settings were not stored")
    return from_stored(json.loads(making.settings))


def _plain(settings: Settings) -> Settings:
    """Only what decides the pixels, in one spelling. The target counts by its bytes."""
    values = settings._spelled()
    models = sorted(os.path.abspath(os.path.expanduser(name)) for name in values["vae"])
    values.update(dict.fromkeys(FLOORS), vae=models, target=None, metadata="safe")
    return Settings(**values)


def _differences(old: Settings, new: Settings, names: Iterable[str]) -> dict[str, str]:
    return {
        name: f"--{name.replace('_', '-')} (was {_shown(old, name)}, now {_shown(new, name)})"
        for name in names
        if getattr(old, name) != getattr(new, name)
    }


def _shown(settings: Settings, name: str) -> str:
    value = settings._spelled()[name]
    if value and isinstance(value, tuple):
        return ("-" if name == "edit_range" else ",").join(map(str, value))
    return "not given" if value in (None, ()) else str(value)
