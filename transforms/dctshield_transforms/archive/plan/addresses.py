"""Recognising a photo on the web whose address has been signed anew, in an unknown way."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterable

from dctshield_transforms import locations
from dctshield_transforms.archive.model.records import BARRED, Listing, Record, Source
from dctshield_transforms.archive.model.task import Task
from dctshield_transforms.suffixes import PHOTO_SUFFIXES

Clue = Callable[[Source, Listing, str], Iterable[Hashable]]

#: What may stay the same when an address is signed anew, the most telling first.
_CLUES: tuple[Clue, ...] = (
    lambda source, listing, name: [name],
    lambda source, listing, name: [source.source_version],
    lambda source, listing, name: listing.extra.items(),
    lambda source, listing, name: locations.split_query(source.source_uri)[1],
    lambda source, listing, name: [source.source_bytes],
    lambda source, listing, name: [listing.manifest_row],
    lambda source, listing, name: ["the only one left"],
)


def signed_anew(tasks: list[Task], recorded: dict[str, list[Record]]) -> list[Task]:
    """Pair new web addresses with unlisted ones that differ from them only in the query.

    The records of a pair move from `recorded` to the task. The pair counts once a worker has
    found the same picture at the new address. Only the sole row for a photo's file name, with the
    same other columns, may show another picture.
    """
    if len(tasks) == len(recorded) == 1 and not tasks[0].records:
        [(uri, past)], task = recorded.items(), tasks[0]
        before, now = past[0].listing, task.listing or Listing()
        is_a_file = locations.name_of(uri).lower().endswith(PHOTO_SUFFIXES)
        if is_a_file and (before.manifest_uri, before.extra) == (now.manifest_uri, now.extra):
            return [task._replace(records=recorded.pop(uri))]
    new = {task.source.source_uri: task for task in tasks if not task.records}
    paired = [task for task in tasks if task.records]
    for with_failures in (False, True):
        for clue in _CLUES:
            past_ones = (past[0] for past in recorded.values())
            known = _unique(clue, (r for r in past_ones if with_failures or _has_a_picture(r)))
            for value, uri in _unique(clue, new.values()).items():
                if uri in new and known.get(value) in recorded:
                    past = recorded.pop(known[value])
                    unproven = any(map(_has_a_picture, past))
                    paired.append(new.pop(uri)._replace(records=past, unproven=unproven))
    return [*paired, *new.values()]


def _has_a_picture(record: Record) -> bool:
    return bool(record.files) or record.failure == BARRED


def _unique(clue: Clue, photos: Iterable[Task | Record]) -> dict[Hashable, str]:
    """The values of a clue that only one of these photos has, each with that photo's location."""
    having = collections.defaultdict(list)
    for photo in photos:
        for value in filter(None, clue(photo.source, photo.listing or Listing(), photo.name)):
            having[value].append(photo.source.source_uri)
    return {value: uris[0] for value, uris in having.items() if len(uris) == 1}
