"""Which name is whose: one source has one name, and one name has one source.

A source keeps the name under which it is recorded, unless its manifest gives it another.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dctshield_transforms import locations
from dctshield_transforms.archive import names
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.planning.tasks import Stored, Task


def claim(tasks: Sequence[Task], stored: Stored) -> Iterator[Task]:
    """The tasks that want one name, of which only one source's get it, with what lies there."""
    holder = stored.record and stored.record.source.source_uri
    uris = [task.source.source_uri for task in sorted(tasks, key=_position)]
    winner = holder if holder in uris else next(iter(uris), None)
    for task in tasks:
        if task.source.source_uri == winner:
            yield task._replace(occupant=stored)
        else:
            message = f"{winner} has the output name {task.name} already"
            yield task._replace(name="").failed("name_taken", message)


def gather(tasks: Sequence[Task], elsewhere: Sequence[Stored], context: Context) -> list[Task]:
    """One task for all the claims of one source, or one for each if they conflict.

    `elsewhere` is what the output holds of the source under names that it may not have claimed.
    """
    task, *others = sorted(tasks, key=_preference)
    held = [s for s in elsewhere if s.record and s.record.name != task.name]
    held.sort(key=lambda s: (not (s.record and s.record.is_published), s.record and s.record.name))
    if task.name and (not held or task.occupant.record) and _may_inherit(task, held, context):
        task = task._replace(earlier=task.occupant, occupant=Stored())
    elif held:
        earlier, *held = held
        assert earlier.record
        task = task._replace(earlier=earlier)
        if not task.is_named:
            failure = task.failure if task.name else None
            task = task._replace(name=earlier.record.name, occupant=Stored(), failure=failure)
    if len({(t.making.preset, t.source.mask_uri) for t in tasks}) > 1:
        places = ", ".join(f"row {row} of {uri}" for uri, row in map(_position, tasks[:3]))
        message = f"the source is listed with different presets or masks: {places}"
        failed = (t.failed("conflict", message) for t in tasks)
        return [t._replace(name=task.name, earlier=task.earlier) for t in failed]
    return [
        task._replace(
            duplicates=[other.listing for other in others],
            second_copies=[stored.record for stored in held if stored.record],
        )
    ]


def may_have_moved(uri: str, context: Context) -> bool:
    """Whether a recorded source lies where the archive was before, if it has been anywhere else."""
    now, *before = (locations.relative_to(uri, root) is not None for root in context.output.roots)
    return any(before) or not now


def _may_inherit(task: Task, held: Sequence[Stored], context: Context) -> bool:
    """Whether what lies under the claimed name counts as this source's own past."""
    record = task.occupant.record
    if not record or record.source.source_uri == task.source.source_uri:
        return True
    moved = may_have_moved(record.source.source_uri, context)
    if held:  # Only a name from the time when the archive had moved unannounced gives way.
        return moved and all(s.record and names.is_outside(s.record.name) for s in held)
    return moved


def _position(task: Task) -> tuple[str, int]:
    return task.listing.manifest_uri or "", task.listing.manifest_row or 0


def _preference(task: Task) -> tuple[bool, bool, bool, tuple[str, int]]:
    """Of several names that rows give a source, the one that it has already comes first."""
    record = task.occupant.record
    has_it = record is not None and record.source.source_uri == task.source.source_uri
    return not task.name, not task.is_named, not has_it, _position(task)
