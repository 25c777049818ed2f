"""What a launcher can learn of an input in a few requests."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from dctshield_transforms import locations
from dctshield_transforms.manifests import deliveries, formats, globs, kinds
from dctshield_transforms.manifests.input import Input, InputError
from dctshield_transforms.manifests.parts import WHOLE, Part, find_input, split_part
from dctshield_transforms.manifests.row import PhotoRow
from dctshield_transforms.manifests.standard_input import with_standard_input
from dctshield_transforms.storage import StorageError

# The check gives up, and leaves the rest to the workers, after this many names or rows.
_MAX_NAMES = 2000
# Opening a folder or a manifest counts as this many names.
_PART_COST = 100


def check_input(source: Input) -> None:
    """Raise `InputError` if the input is absent, lacks the photo's column, or holds no photo.

    Stops at the first photo, or after a bounded search.
    """
    source = with_standard_input(source)
    for location in source.more:
        find_input(source, location)
    looked_at = 0
    for found in itertools.islice(_walk(source, WHOLE), _MAX_NAMES):
        if isinstance(found, PhotoRow) and found.status != "skipped":
            return
        looked_at += 1
    if looked_at < _MAX_NAMES:
        raise no_photos(source)


def default_source_root(source: Input) -> str:
    """The folder whose layout the output mirrors: the input itself, or the one that holds it.

    For an inventory's `manifest.json`, it is the bucket that the inventory lists. Of several
    inputs, it is the deepest folder that holds them all, or else the first one's.
    """
    roots = [_root_of(source, location) for location in source.locations]
    shared = locations.shared_folder(*roots)
    return shared if shared and shared != "/" else roots[0]


def no_photos(source: Input) -> InputError:
    """The error for an input in which nothing was found."""
    shown, entry = locations.public(source.location), find_input(source, source.location)
    if source.more:
        return InputError(f"no photos in {shown}, nor in the other inputs")
    if entry is None:
        return InputError(f"{shown}: no photos: nothing has this name, or its matches are empty")
    if entry.is_folder:
        example = locations.join(locations.as_folder(shown), "*.csv")
        return InputError(f"{shown}: no photos; to read manifests in it, give a glob: '{example}'")
    return InputError(f"{shown}: no photos: the manifest has no rows")


def _root_of(source: Input, location: str) -> str:
    entry = find_input(source, location)
    if entry is None:
        return locations.public(globs.split_pattern(source.store, location)[0])
    if not entry.is_folder and kinds.suffix_of(entry.uri) == ".json":
        with formats.opened(source, entry.uri) as file:
            delivery = deliveries.read_delivery(file, entry.uri)
        if delivery and delivery.bucket:
            return delivery.bucket
    return locations.public(entry.uri if entry.is_folder else locations.parent(entry.uri))


def _walk(source: Input, part: Part) -> Iterator[PhotoRow | None]:
    try:
        for found in split_part(source, part):
            if not isinstance(found, Part):
                yield found
            elif found.kind == "row_group":  # Its schema has passed, and its rows may be far off.
                yield from itertools.repeat(None, _MAX_NAMES)
            else:
                yield from itertools.repeat(None, _PART_COST)
                yield from _walk(source, found)
    except StorageError as error:
        if error.kind == "transient":
            raise
        if part.kind != "folder":
            raise InputError(str(error)) from None
        yield from itertools.repeat(None, _MAX_NAMES)  # The run gives that folder a failed row.
