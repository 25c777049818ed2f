"""How the settings of a run differ from those under which a photo was protected."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from dctshield import Settings, SettingsError
from dctshield.figures import Likeness
from dctshield.options import options_of
from dctshield.photos import POLICIES, policy_version
from dctshield_transforms import locations
from dctshield_transforms.archive.model.records import RecordedSettings
from dctshield_transforms.archive.model.rows import File

#: The settings that judge a file, each with the value that lets any file pass. Any other setting
#: but `metadata` decides its pixels.
LIMITS = {"max_ratio": math.inf, "max_likeness": math.inf, "min_psnr": None}


class Difference(NamedTuple):
    """One setting's old and new value, as a user would type them. None stands for no value."""

    setting: str
    was: str | None
    now: str | None


def recorded(settings: Settings, target_sha256: str | None, limits: str | None) -> RecordedSettings:
    ranges = ["{}-{}".format(*family.edit_range) for family in settings.families]
    return RecordedSettings(
        preset=settings.preset,
        vae=",".join(family.model for family in settings.families),
        edit_range=",".join(ranges if len(set(ranges)) > 1 else ranges[:1]),
        settings=json.dumps(storable(settings._asked()), sort_keys=True),
        settings_hash=settings.settings_hash,
        recipe_hash=settings.recipe_hash,
        target_sha256=target_sha256,
        limits=limits,
        metadata=settings.metadata,
        metadata_version=policy_version(settings.metadata),
    )


def storable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings by name, without secrets, as JSON can hold them and `from_stored` reads them."""
    stored = {name: "inf" if value == math.inf else value for name, value in values.items()}
    return stored | {
        n: locations.public(stored[n]) for n in ("target", "proposer") if stored.get(n)
    }


def from_stored(values: Mapping[str, Any]) -> Settings:
    known = {name: value for name, value in values.items() if name in options_of(Settings)}
    known.update((name, math.inf) for name in LIMITS if known.get(name) == "inf")
    return Settings(**known)


def keeps_more(policy: str | None, than: str | None) -> bool:
    """Whether one metadata policy is laxer than another. An unknown one may keep anything."""
    return POLICIES.index(policy or POLICIES[-1]) > POLICIES.index(than or POLICIES[-1])


@dataclasses.dataclass(frozen=True)
class Change:
    """The way from a record's settings to a run's."""

    old: RecordedSettings
    new: RecordedSettings
    #: The differences that would give other pixels.
    pixels: tuple[Difference, ...] = ()
    limits: tuple[Difference, ...] = ()
    #: Whether this release would make another file even from the old settings.
    outdated: bool = False

    @property
    def more_metadata(self) -> tuple[Difference, ...]:
        was, now = self.old.metadata, self.new.metadata
        return (Difference("metadata", was, now),) * keeps_more(now, than=was)

    def is_weak(self, file: File) -> bool:
        """Judge a file again by the limits that the user has changed.

        A preset's default limit may change with a release, and that alone unpublishes nothing.
        """
        weak = file.status == "weak"
        if not self.limits:
            return weak
        changed = {difference.setting for difference in self.limits}
        off: dict[str, Any] = {n: v for n, v in LIMITS.items() if not (weak or n in changed)}
        likeness = Likeness(
            file.likeness or 0, file.source_likeness or 0, file.control_likeness or 0
        )
        ratios = file.latent_ratios or {"": file.latent_ratio or 0}
        settings = dataclasses.replace(_parsed(self.new), **off)
        return settings.is_weak(ratios, file.control_ratios, file.psnr or 0, likeness)

    def could_pass(self, file: File) -> bool:
        """Whether a solve would give other pixels than those of a file that misses the limits."""
        second_round = file.status != "weak" and _parsed(self.new).recipe.extra_steps
        return bool(self.limits and second_round) or any(
            difference.setting == "min_psnr" for difference in self.limits
        )

    def adopting_limits(self) -> RecordedSettings:
        """The old settings with the new limits, for a file that was only judged again."""
        limits = {d.setting: getattr(_parsed(self.new), d.setting) for d in self.limits}
        return _replaced(self.old, **limits) if limits else self.old


@functools.lru_cache(1024)
def between(old: RecordedSettings, new: RecordedSettings) -> Change:
    """Two spellings of one setting are no change, and nor is a preset's own value given by hand."""
    targets = [
        (digest and f"the image {digest[:16]}") for digest in (old.target_sha256, new.target_sha256)
    ]
    target = (Difference("target", *targets),) * (old.target_sha256 != new.target_sha256)
    if old.recipe_hash == new.recipe_hash and not old.settings:
        return Change(old, new, target)
    try:
        before, after = _parsed(old), _parsed(new)
    except SettingsError:
        return Change(old, new, (Difference("", old.settings_hash, new.settings_hash), *target))
    plain = _for_pixels(before, os.path.abspath), _for_pixels(after, os.path.abspath)
    pixels: tuple[Difference, ...] = ()
    if plain[0].recipe_hash != plain[1].recipe_hash:
        differing = [n for n in options_of(Settings) if len({getattr(s, n) for s in plain}) > 1]
        decisive = {*before._asked(), *after._asked()}
        pixels = _differences(before, after, (n for n in differing if n in decisive))
    outdated = old.recipe_hash not in (new.recipe_hash, before.recipe_hash)
    return Change(old, new, (*pixels, *target), _differences(before, after, LIMITS), outdated)


@functools.lru_cache(1024)
def with_policy(settings: RecordedSettings, policy: str, filtered: bool) -> RecordedSettings:
    """The settings of a file once it has this release's version of a metadata policy."""
    return _replaced(settings, metadata=policy)._replace(
        metadata=policy, metadata_version=policy_version(policy), metadata_filtered=filtered
    )


def is_outdated(settings: RecordedSettings) -> bool:
    """Whether this release may do something else with these settings than the recorded one did."""
    try:
        return settings.recipe_hash != _parsed(settings).recipe_hash
    except SettingsError:
        return True


@functools.lru_cache(1024)
def solve_hash(settings: RecordedSettings) -> str:
    """Identifies all in the settings that a solve's pixels and its verdict depend on."""
    parsed = _parsed(settings)
    limits = [getattr(parsed, name) for name in LIMITS]
    return f"{_for_pixels(parsed, os.path.normpath).recipe_hash} {limits} {settings.target_sha256}"


@functools.lru_cache(1024)
def _parsed(settings: RecordedSettings) -> Settings:
    if not settings.settings:
        raise SettingsError("the settings were not stored")
    return from_stored(json.loads(settings.settings))


def _replaced(old: RecordedSettings, **values: Any) -> RecordedSettings:
    """Settings with some values changed. Those of an outdated file still say that it is."""
    try:
        new = recorded(dataclasses.replace(_parsed(old), **values), None, None)
    except SettingsError:
        return old
    recipe = old.recipe_hash if is_outdated(old) else new.recipe_hash
    return old._replace(settings=new.settings, settings_hash=new.settings_hash, recipe_hash=recipe)


def _for_pixels(settings: Settings, spell: Callable[[str], str]) -> Settings:
    """Only what decides the pixels, with each model's path spelled in one way."""
    values = settings._spelled()
    models = sorted(spell(os.path.expanduser(name)) for name in values["vae"])
    values.update(dict.fromkeys(LIMITS), vae=models, target=None, metadata="safe")
    return Settings(**values)


def _differences(old: Settings, new: Settings, names: Iterable[str]) -> tuple[Difference, ...]:
    changed = (name for name in names if getattr(old, name) != getattr(new, name))
    return tuple(Difference(name, _typed(old, name), _typed(new, name)) for name in changed)


def _typed(settings: Settings, name: str) -> str | None:
    value = settings._spelled()[name]
    if value and isinstance(value, tuple):
        return ("-" if name == "edit_range" else ",").join(map(str, value))
    return None if value in (None, ()) else locations.public(str(value))
