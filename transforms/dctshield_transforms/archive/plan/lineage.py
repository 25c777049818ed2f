"""What a photo's new record inherits from its earlier ones."""

from __future__ import annotations

from collections.abc import Sequence

from dctshield_transforms.archive.model.records import MASK_COLUMNS, Record, Source
from dctshield_transforms.archive.model.rules import Rules
from dctshield_transforms.archive.model.task import Task

_DIGESTS = ("source_sha256", "picture_sha256", "rendering_sha256", "sidecar_sha256")
_MAX_RETIRED = 128


def renewed(task: Task, rules: Rules, origin: Record | None = None) -> Record:
    """A record without files of the source as it is now, which carries on the photo's history.

    Given the `origin` of the files that it will get, it has the mask that those were made with.
    """
    past = () if task.unproven else task.records
    source = completed(task.source, [origin, *past] if origin else past)
    if origin and not origin.has_mask_of(source):
        source = source._replace(**{c: getattr(origin.source, c) for c in MASK_COLUMNS})
    same = [r for r in past if r.source.source_sha256 and not r.shows_other_picture_than(source)]
    aliases: set[str | None] = {*source.aliases, *(a for r in same for a in r.source.aliases)}
    if origin:
        # A record of schema 1 knows its picture only by the bytes of its source.
        aliases |= {*origin.source.aliases, origin.shown} - {source.rendering_sha256}
    retired = {picture: run for r in past for picture, run in r.retired_pictures.items()}
    for record in past:
        if record.shows_other_picture_than(source):
            known_by = *record.source.aliases, record.source.source_sha256, record.shown
            retired |= dict.fromkeys(filter(None, known_by), rules.run_id)
    return Record(
        task.name,
        task.listing or task.records[0].listing,
        source._replace(aliases=tuple(sorted(filter(None, aliases)))),
        task.settings,
        reason=task.reason,
        picture_since=same[0].picture_since if same else rules.run_id,
        retired_pictures=dict(sorted(retired.items(), key=lambda item: item[1])[-_MAX_RETIRED:]),
    )


def completed(source: Source, records: Sequence[Record]) -> Source:
    """A source with the digests that these records have for its unread, unchanged parts."""
    for record in records:
        columns = _DIGESTS * record.has_metadata_of(source)
        columns += ("mask_sha256",) * record.has_mask_of(source)
        known = {c: getattr(source, c) or getattr(record.source, c) for c in columns}
        source = source._replace(**known)
    return source
