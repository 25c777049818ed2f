"""Which records and which names are whose.

A photo is its source, even when the archive moves or its web address is signed anew. Planning
groups rows and records by `place_of`, and `photos_of` makes one task for each photo of a group.
Then it groups tasks by name, and `claims` gives each name to one photo.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence

from dctshield_transforms import locations
from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.records import Listing, Record
from dctshield_transforms.archive.model.rules import Barred
from dctshield_transforms.archive.model.task import Found, Task
from dctshield_transforms.archive.plan.addresses import signed_anew
from dctshield_transforms.archive.plan.judge import is_barred

#: Tells whether it is known that none of the given locations has a file.
IsGone = Callable[..., bool | None]

#: The faults of rows whose location is not to be taken for a photo's.
_NO_SOURCE = ("not_allowed", "bad_name", "bad_manifest", "unlisted")


def place_of(source_uri: str, roots: Sequence[str]) -> str:
    """What is the same in all the locations that may be one photo's."""
    return names.place_of(locations.split_query(source_uri)[0], roots)


def photos_of(
    rows: Iterable[Task], records: Iterable[Record], roots: Sequence[str], is_gone: IsGone
) -> Iterator[Task]:
    """One task for each source, with its records. Rows that fail on their own stay apart."""
    by_source, recorded = collections.defaultdict(list), collections.defaultdict(list)
    for row in rows:
        fault = row.failure
        if fault and (fault.status == "skipped" or fault.error_kind in _NO_SOURCE):
            yield row
        else:
            by_source[row.source.source_uri].append(row)
    for record in records:
        recorded[record.source.source_uri].append(record)
    tasks = []
    for uri, listed in by_source.items():
        task, *apart = _merged(listed, recorded.get(uri, []))
        tasks.append(task._replace(records=recorded.pop(uri, [])))
        yield from apart
    if tasks and recorded:
        tasks = _inheriting(tasks, recorded, is_gone)
    yield from (_ordered(task, roots) for task in tasks)
    yield from (unlisted(past, roots) for past in recorded.values())


def unlisted(records: Sequence[Record], roots: Sequence[str]) -> Task:
    """The task of a photo that no input row lists."""
    task = _ordered(Task(records[0].source, records=records), roots)
    return task._replace(source=task.records[0].source, name=task.records[0].name)


def all_unlisted(records: Callable[[], Iterable[Record]], roots: Sequence[str]) -> Iterator[Task]:
    """The task of every recorded photo. It reads the records twice, so as not to hold them all."""
    counts = collections.Counter(record.source.source_uri for record in records())
    several = collections.defaultdict(list)
    for record in records():
        if counts[record.source.source_uri] > 1:
            several[record.source.source_uri].append(record)
        else:
            yield unlisted([record], roots)
    yield from (unlisted(past, roots) for past in several.values())


def claims(
    tasks: Sequence[Task],
    found: Sequence[Found],
    barred: Barred,
    roots: Sequence[str],
    is_gone: IsGone,
) -> Iterator[Task]:
    """The tasks under one name. One of them gets its files, and any other that wants it fails.

    The photo that has the name keeps it, unless it is taken down or its source is gone. A photo
    that is moving to another name is not among the tasks, so any two can swap their names.
    """
    if len(tasks) == 1:
        yield tasks[0]._replace(found=found)
        return
    allowed = [task for task in tasks if not is_barred(task, barred)]
    wanting = sorted((t for t in allowed if t.listing and not t.failure), key=position)
    holder = next((t for t in allowed if _holds_its_name(t, barred)), None)
    if holder and wanting and not holder.listing and _gives_way(holder, wanting[0], roots, is_gone):
        if not wanting[0].records:  # It may well be the same photo, at a new location.
            heir = _ordered(wanting[0]._replace(records=holder.records, unproven=True), roots)
            tasks = [heir if task is wanting[0] else task for task in tasks if task is not holder]
            wanting = [heir]
        holder = None
    winner = holder or next(iter(wanting), None)
    for task in tasks:
        if task is winner:
            yield task._replace(found=found)
        elif winner and task.listing and not task.failure and not is_barred(task, barred):
            yield _losing(task, winner.source.source_uri)
        else:
            yield task


def checked(task: Task, name_of: Callable[[str], str], is_gone: IsGone) -> tuple[Task, Task | None]:
    """Settle whose records an unproven task has, once enough of its source has been read.

    The second task is that of the other photo, if the records turn out to be another's.
    """
    if not task.unproven:
        return task, None
    own, uri = task.records[0], task.records[0].source.source_uri
    if own.has_picture_of(task.source):
        return task._replace(unproven=False), None
    if not (task.is_decoded or task.unreadable):
        return task, None
    # The picture is another. It is still the same photo if it has taken the old one's place.
    has_its_name = bool(own.files) and own.name == task.name
    is_free = (task.is_named and has_its_name) if _is_web(uri) else is_gone(uri)
    if is_free and locations.name_of(uri) == locations.name_of(task.source.source_uri):
        return task._replace(unproven=False), None
    if not (task.is_decoded or is_free):
        return task, None
    other = unlisted(task.records, ())
    task = task._replace(records=(), unproven=False, reason="new")
    if is_free or not has_its_name:
        return task, other
    if _is_web(uri):
        return task._replace(name=name_of(task.source.source_uri), found=None), other
    return _losing(task, uri), other


def _holds_its_name(task: Task, barred: Barred) -> bool:
    own = task.record
    return bool(own and own.files and own.name == task.name and own.source not in barred)


def _gives_way(holder: Task, claimant: Task, roots: Sequence[str], is_gone: IsGone) -> bool:
    """Whether an unlisted photo's name is free: its source is gone, or has been signed anew."""
    old, new = (locations.split_query(task.source.source_uri)[0] for task in (holder, claimant))
    places = set(names.locations_of(holder.source.source_uri, roots)) - {new}
    return bool((claimant.is_named and old == new) or is_gone(*places))


def _losing(task: Task, winner: str) -> Task:
    message = f"{winner} has the output name {task.name}; prune it, or give another name"
    return _staying(task.failed("name_taken", message))


def _staying(task: Task) -> Task:
    """A photo that fails, or that the manifest gives no name, keeps the name that it has."""
    own = task.record
    if own and (not task.name or (own.files and (task.failure or not task.is_named))):
        return task._replace(name=own.name)
    return task


def _is_web(uri: str) -> bool:
    return locations.scheme_of(uri) in locations.WEB


def _merged(rows: list[Task], records: Sequence[Record]) -> list[Task]:
    """The task for one source's rows, followed by the rows that are not part of it."""
    if len(rows) == 1:
        return rows
    held = {record.name for record in records if record.files}
    # Of several names, the source keeps the one that it has, or else takes the first.
    rows.sort(key=lambda row: (not row.name, not row.is_named, row.name not in held, position(row)))
    first, *others = [row for row in rows if row.name] or rows[:1]
    apart = rows[1 + len(others) :]
    asked = {(r.settings.preset, r.source.mask_uri, r.source.sidecar_uri) for r in (first, *others)}
    if len(asked) > 1:
        places = ", ".join(f"row {n} of {uri}" for uri, n in map(position, [first, *others[:2]]))
        message = f"the source is listed with different presets, masks or sidecars: {places}"
        apart += (row.failed("conflict", message)._replace(name="") for row in others)
        return [first.failed("conflict", message), *apart]
    return [first._replace(duplicates=[row.listing for row in others if row.listing]), *apart]


def position(task: Task) -> tuple[str, int]:
    listing = task.listing or Listing()
    return listing.manifest_uri or "", listing.manifest_row or 0


def _ordered(task: Task, roots: Sequence[str]) -> Task:
    """Put first the record to go on from, and let a photo keep the name that it has."""
    records = task.records
    if len(records) > 1:
        newest = sorted(records, key=lambda record: record.recorded_at or "", reverse=True)
        latest = next(filter(None, (record.source.source_sha256 for record in newest)), None)
        wanted = task.name or names.mirrored_name(task.source.source_uri, *roots)
        records = sorted(
            newest,
            key=lambda r: (
                r.source.source_sha256 != latest,
                not r.is_published,
                -len(r.files),
                r.name != wanted,
            ),
        )
        task = task._replace(records=records)
    if task.unproven and records[0].has_picture_of(task.source):
        task = task._replace(unproven=False)
    return _staying(task)


def _inheriting(
    tasks: list[Task], recorded: dict[str, list[Record]], is_gone: IsGone
) -> list[Task]:
    """Give tasks the records of other locations that were theirs. Those leave `recorded`."""
    if _is_web(next(iter(recorded))):
        return signed_anew(tasks, recorded)
    heir, *others = tasks
    if not heir.records:
        latest = max(recorded, key=lambda uri: max(r.recorded_at or "" for r in recorded[uri]))
        return [heir._replace(records=recorded.pop(latest), unproven=True), *others]
    past = [record for uri in filter(is_gone, list(recorded)) for record in recorded.pop(uri)]
    return [heir._replace(records=[*heir.records, *past]), *others]
