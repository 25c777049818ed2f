"""Stops a run whose whole plan looks like a slip in its options, or like a fault of its sources."""

from __future__ import annotations

import dataclasses
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dctshield import SettingsError
from dctshield_transforms import locations
from dctshield_transforms.archive.model import changes
from dctshield_transforms.archive.model.records import Record
from dctshield_transforms.archive.model.rules import KEEP, Rules, Setting
from dctshield_transforms.archive.model.run import Run
from dctshield_transforms.archive.model.task import GuardedChange, Task
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.runtime.faults import SAMPLE_SOURCES, RunError
from dctshield_transforms.runtime.fetching import UNREACHABLE
from dctshield_transforms.storage import StorageError

#: Something that planning counts: one of the words below, a `GuardedChange`, or a folder of names
#: that renditions might want, such as `_640/`.
Fact = str | GuardedChange

_LISTED_AND_PUBLISHED = "listed and published"
_SOURCE_INSIDE = "source inside the root"
_NEW_OUTSIDE = "new source outside the root"
_MOVED_OUTSIDE = "new source outside the root, like a photo inside it"
_KNOWN_INSIDE = "recorded from inside the root"
_PUBLISHED_OUTSIDE = "published from outside the root"

#: If this many published photos stop being photos in one run, the fault is likely not theirs.
MANY = 10

_MAX_SHOWN = 5
_ADVICE = (
    "If that is no slip, add --reprotect to apply the new settings to all photos, or "
    "--keep-published to apply them to new and changed ones only. Later runs remember the choice"
)


@dataclasses.dataclass
class Census:
    """How many photos each fact is true of, and a sample of the input's sources."""

    facts: Counter[Fact] = dataclasses.field(default_factory=Counter)
    #: Whether the source is out of reach, a rank to spread the sample, and its location or error.
    sample: list[tuple[bool, int, str]] = dataclasses.field(default_factory=list)

    def add(self, entry: Any) -> Census:
        """Count what `census_entry` gives."""
        facts, sample = entry
        self.facts.update(facts)
        self.sample = sorted([*self.sample, *sample])[:SAMPLE_SOURCES]
        return self

    def merge(self, other: Census) -> Census:
        return self.add((other.facts, other.sample))

    @property
    def sample_sources(self) -> list[str]:
        """A few sources that are known to be there."""
        return [location for lost, _, location in self.sample if not lost]


def census_entry(task: Any, roots: Sequence[str]) -> Any:
    """The facts that are true of one task, and its source for the sample."""
    failure = task.failure
    lost = failure is not None and failure.error_kind in (*UNREACHABLE, "mask_unreachable")
    sample = []
    if task.listing and task.name:
        rank = zlib.crc32(task.name.encode())
        sample.append((lost, rank, failure.error if lost else task.locations["source"]))
    return list(_facts_of(task, roots)), sample


def _facts_of(task: Task, roots: Sequence[str]) -> Iterator[Fact]:
    def is_outside(photo: Task | Record) -> bool:
        return all(locations.relative_to(photo.source.source_uri, root) is None for root in roots)

    own, outside = task.record, is_outside(task)
    yield from task.guarded_changes
    yield from (
        r.name.partition("/")[0] + "/" for r in task.records if r.files and r.name[0] == "_"
    )
    if task.listing and task.name and not outside:
        yield _SOURCE_INSIDE
    if own and not is_outside(own):
        yield _KNOWN_INSIDE
    elif own and own.is_published:
        yield _PUBLISHED_OUTSIDE
    if own and own.is_published and task.listing:
        yield _LISTED_AND_PUBLISHED
    # A source that claims the name of one that seems gone has been given that one's records.
    if outside and (own.source.source_uri != task.source.source_uri if own else task.reason):
        yield _NEW_OUTSIDE
        inside = (r.source.source_uri for r in task.lookalikes if not is_outside(r))
        if locations.name_of(task.source.source_uri) in map(locations.name_of, inside):
            yield _MOVED_OUTSIDE


def checked(run: Run, output: Output, rules: Rules, census: Census) -> Output:
    """The output with the choices that it is to remember. Raises if the user has one to make."""
    if len(census.sample) == SAMPLE_SOURCES and not census.sample_sources:
        raise RunError(f"none of the input's photos can be reached, such as {census.sample[0][2]}")
    facts = census.facts
    _refuse_a_moved_archive(run, output, facts)
    for folder in output.kinds.keys() & facts:
        raise SettingsError(
            f"nothing was done, since renditions would go to {folder}, where {facts[folder]:,} "
            "photos already have their main file. Choose a size that differs by a pixel, or first "
            "give those photos another output_name or prune them"
        )
    guarded = {fact: count for fact, count in facts.items() if not isinstance(fact, str)}
    if unaccepted := {fact: n for fact, n in guarded.items() if not rules.choice(fact[1])}:
        raise SettingsError(f"nothing was done, since {_objections(unaccepted)}. {_ADVICE}")
    policy, before = run.settings.metadata, output.metadata
    if before and changes.keeps_more(policy, than=before) and not rules.given_choice:
        change = _in_words(("metadata", before, policy))
        raise SettingsError(f"nothing was done, since {change} would publish more. {_ADVICE}")
    choices = rules.choices
    if guarded and (given := rules.given_choice):
        choices = {setting: KEEP for setting, was in choices.items() if was == given == KEEP}
        choices |= {setting: given for _, settings in guarded for setting in settings}
    stored = tuple(
        {"setting": setting, "was": was, "now": now, "choice": choice}
        for (setting, was, now), choice in choices.items()
    )
    return dataclasses.replace(output, choices=stored, metadata=policy)


def are_too_many(no_photos: int, run: Run, census: Census) -> bool:
    """Whether so many published sources have stopped being photos that none is to be removed."""
    published = census.facts[_LISTED_AND_PUBLISHED]
    most = no_photos > max(1, min(published, run.options.limit or published) / 2)
    return (most or no_photos >= MANY) and not run.options.all_gone


def _objections(counts: Mapping[GuardedChange, int]) -> str:
    """One line, since that is all that a runner relays."""
    largest = sorted(counts.items(), key=lambda item: (-item[1], repr(item[0])))
    effects = [
        f"{', '.join(map(_in_words, settings))} would {verb} {count:,} published "
        + ("file" if count == 1 else "files")
        for (verb, settings), count in largest[:_MAX_SHOWN]
    ]
    if rest := sum(count for _, count in largest[_MAX_SHOWN:]):
        effects.append(f"other settings would touch {rest:,} more")
    return "; ".join(effects)


def _in_words(difference: Setting) -> str:
    setting, was, now = difference
    if not setting:
        return f"the settings (were {was}, which no run file explains)"
    if setting == "renditions":
        return f"--renditions without {was}"
    return f"--{setting.replace('_', '-')} (was {was or 'not given'}, now {now or 'not given'})"


def _refuse_a_moved_archive(run: Run, output: Output, facts: Mapping[Fact, int]) -> None:
    if run.options.source_root or _SOURCE_INSIDE in facts or _NEW_OUTSIDE not in facts:
        return
    only_inside = _KNOWN_INSIDE in facts and _PUBLISHED_OUTSIDE not in facts
    root = output.roots[0]
    if _MOVED_OUTSIDE in facts or (only_inside and _is_empty(run, root)):
        raise SettingsError(
            f"nothing was done, since the archive seems to have moved: no photo of this input lies "
            f"in {root}, so all would count as new photos. Give the archive's new place "
            f"as --source-root, which later runs remember, or --source-root {root} if these are "
            "other photos"
        )


def _is_empty(run: Run, folder: str) -> bool:
    try:
        return not any(run.source_store.children(folder))
    except StorageError:
        return False
