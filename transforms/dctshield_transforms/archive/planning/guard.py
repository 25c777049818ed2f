"""Stops a run before any work if a slip in its options would rewrite the published archive."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from dctshield import SettingsError
from dctshield_transforms.archive import names
from dctshield_transforms.archive.planning.context import KEEP, Context
from dctshield_transforms.archive.planning.tasks import Task
from dctshield_transforms.archive.records import Record
from dctshield_transforms.storage import StorageError

#: Something that planning counts: what it is, and for a change of settings, which one.
Fact = tuple[str, str]

#: A published file that a change of settings would replace, or would remove.
REPLACES, REMOVES = "replace", "remove"
#: A published file that a takedown names.
OVERDUE = ("taken down", "")
_SOURCE_INSIDE = ("source inside the root", "")
_NEW_OUTSIDE = ("new source outside the root", "")
_MOVED_OUTSIDE = ("new source outside the root, like a photo inside it", "")
_KNOWN_INSIDE = ("recorded from inside the root", "")
_PUBLISHED_OUTSIDE = ("published from outside the root", "")

_MAX_SHOWN = 5


def facts_of_source(task: Any) -> Iterator[Fact]:
    if not names.is_outside(task.name):
        yield _SOURCE_INSIDE


def facts_of_record(record: Record, context: Context) -> Iterator[Fact]:
    if not names.is_outside(record.name):
        yield _KNOWN_INSIDE
    elif record.is_published:
        yield _PUBLISHED_OUTSIDE
    if record.is_published and context.takedowns.holds(record.name, record.source):
        yield OVERDUE


def facts_of_new(task: Task) -> Iterator[Fact]:
    if names.is_outside(task.name):
        yield _NEW_OUTSIDE
        if not all(names.is_outside(record.name) for record in task.lookalikes):
            yield _MOVED_OUTSIDE


def checked(context: Context, facts: Mapping[Fact, int]) -> Context:
    """The context, with the user's choice to be remembered. Raises if there is one to make."""
    _refuse_a_moved_archive(context, facts)
    at_stake = {fact: n for fact, n in facts.items() if fact[0] in (REPLACES, REMOVES)}
    if unaccepted := {fact: n for fact, n in at_stake.items() if not context.choice(fact[1])}:
        raise SettingsError(_objection(unaccepted))
    if not (at_stake and (choice := context.given_choice)):
        return context
    # No old choice to reprotect survives: it could turn a later slip back into a rewrite.
    kept = {c: KEEP for c, was in context.output.choices.items() if was == choice == KEEP}
    choices = kept | {change: choice for _, change in at_stake}
    return dataclasses.replace(context, output=dataclasses.replace(context.output, choices=choices))


def _objection(counts: Mapping[Fact, int]) -> str:
    """One line, since that is all that a runner relays."""
    largest = sorted(counts, key=lambda fact: (-counts[fact], fact))
    effects = [
        f"{change} would {verb} {counts[verb, change]:,} published "
        + ("file" if counts[verb, change] == 1 else "files")
        for verb, change in largest[:_MAX_SHOWN]
    ]
    if rest := sum(counts[fact] for fact in largest[_MAX_SHOWN:]):
        effects.append(f"other settings would touch {rest:,} more")
    return (
        f"nothing was done, since {'; '.join(effects)}. If that is no slip, add --reprotect to "
        "apply the new settings to all photos, or --keep-published to apply them to new and "
        "changed ones only. Later runs remember the choice"
    )


def _refuse_a_moved_archive(context: Context, facts: Mapping[Fact, int]) -> None:
    if context.run.options.source_root or _SOURCE_INSIDE in facts or _NEW_OUTSIDE not in facts:
        return
    only_inside = _KNOWN_INSIDE in facts and _PUBLISHED_OUTSIDE not in facts
    if _MOVED_OUTSIDE in facts or (only_inside and _is_root_gone(context)):
        root = context.output.source_root
        raise SettingsError(
            f"nothing was done, since the archive seems to have moved: no photo of this input lies "
            f"in {root}, so all would be published under new names. Give the archive's new place "
            f"as --source-root, which later runs remember, or --source-root {root} if these are "
            "other photos"
        )


def _is_root_gone(context: Context) -> bool:
    try:
        return not any(context.run.source_store.children(context.output.roots[0]))
    except StorageError:
        return False
