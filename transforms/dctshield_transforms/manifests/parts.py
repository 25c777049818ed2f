"""Reading an input, as pieces of work that each yield rows and smaller pieces."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Literal

from dctshield_transforms import locations
from dctshield_transforms.manifests import deliveries, formats, globs, kinds, parquet
from dctshield_transforms.manifests.cells import storable
from dctshield_transforms.manifests.input import STDIN, Input, InputError
from dctshield_transforms.manifests.row import PhotoRow
from dctshield_transforms.manifests.scan import Scan, file_row
from dctshield_transforms.manifests.sidecars import Found, sidecar_of, with_sidecars
from dctshield_transforms.manifests.values import RowMaker
from dctshield_transforms.storage import Entry, StorageError

#: A failed row of one of these kinds stands for an unknown number of photos.
INCOMPLETE_KINDS = ("bad_manifest", "unlisted")


@dataclasses.dataclass(frozen=True, repr=False)
class Part:
    """A piece of an input that one worker reads."""

    kind: Literal["input", "folder", "manifest", "row_group"]
    uri: str = ""
    #: For a folder, where its scan began.
    root: str = ""
    group: int = 0
    #: For a CSV file of an inventory, its columns as the delivery's manifest states them.
    layout: deliveries.Layout | None = None


WHOLE = Part("input")


def read_part(source: Input, part: Part, *, to_the_end: bool) -> Iterator[PhotoRow | Part]:
    """The rows of `part`, and the parts that it splits into unless `to_the_end` is set.

    A manifest or folder that cannot be read gives one failed row. A transient fault is raised,
    so that the runner tries again.
    """
    try:
        for found in split_part(source, part, flat=to_the_end):
            if isinstance(found, Part) and to_the_end:
                yield from read_part(source, found, to_the_end=True)
            elif found is not None:
                yield found
    except (InputError, StorageError) as error:
        if part.kind == "input" or getattr(error, "kind", None) == "transient":
            raise
        if isinstance(error, StorageError) and part.kind == "folder":
            yield Scan(source, part.root).unlisted(part.uri, error)
        else:
            row = PhotoRow(storable(locations.public(part.uri)), None, "")
            yield row.failed("bad_manifest", storable(str(error)))


def split_part(source: Input, part: Part, flat: bool = False) -> Iterator[PhotoRow | Part | None]:
    """One level of `part`, with None for each name passed over. Raises on any fault.

    With `flat`, a folder in a bucket is listed to the bottom, which takes the fewest requests.
    """
    if part.kind == "input":
        return _one_delivery_each(source, _split_input(source))
    if part.kind == "folder":
        return _split_folder(source, part, flat)
    return _split_manifest(source, part)


def find_input(source: Input, location: str) -> Entry | None:
    """The file or folder that one input names, or None for a pattern."""
    if location == STDIN:
        return Entry(STDIN)
    try:
        entry = source.store.info(location)
    except StorageError as error:
        if error.kind == "missing" and globs.may_be_pattern(location):
            return None
        if error.kind == "transient":
            raise
        raise InputError(str(error)) from None
    return entry._replace(uri=locations.as_folder(entry.uri)) if entry.is_folder else entry


def _split_input(source: Input) -> Iterator[PhotoRow | Part | None]:
    for location in source.locations:
        entry = find_input(source, location)
        if entry is None:
            root, pattern = globs.split_pattern(source.store, location)
            matches = globs.candidates(source.store, root, pattern)
            yield from _split_matches(source, root, matches, location)
        elif source.more and location != STDIN:  # As the shell's glob would, had it been quoted.
            found = _named(source, entry) if kinds.has_photo_suffix(entry.uri) else Found(entry)
            yield from _split_matches(source, locations.parent(entry.uri), [found], location)
        elif entry.is_folder:
            yield from _split_folder(source, Part("folder", entry.uri, entry.uri), flat=False)
        elif kinds.has_photo_suffix(entry.uri):
            yield file_row(storable(locations.public(entry.uri)), _named(source, entry))
        else:
            yield Part("manifest", entry.uri)


def _named(source: Input, photo: Entry) -> Found:
    return Found(photo, sidecar_of(source.store, photo.uri))


def _one_delivery_each(
    source: Input, matches: Iterable[PhotoRow | Part | None]
) -> Iterator[PhotoRow | Part | None]:
    """`matches`, unless two are of different deliveries of one inventory.

    An inventory's files come last, so that the refusal comes before any of their rows.
    """
    held: list[Part] = []
    first: dict[str, tuple[str, str]] = {}
    is_s3_inventory: dict[str, bool] = {}
    for match in matches:
        uri = match.uri if isinstance(match, Part) and match.kind == "manifest" else ""
        named = deliveries.named_delivery(uri)
        if not (isinstance(match, Part) and (named or deliveries.may_be_s3_data(uri))):
            yield match
            continue
        inventory, date = named or (locations.parent(uri), uri)
        first_date, first_uri = first.setdefault(inventory, (date, uri))
        if date != first_date:
            if not named and inventory not in is_s3_inventory:
                is_s3_inventory[inventory] = formats.is_s3_inventory(source, uri)
            if named or is_s3_inventory[inventory]:
                raise InputError(
                    f"{locations.public(first_uri)} and {locations.public(uri)} "
                    f"{'are' if named else 'may be'} of different deliveries of one inventory, and "
                    f"an older delivery would bring deleted photos back; {deliveries.ADVICE}"
                )
        held.append(match)
        yield None
    yield from held


def _split_matches(
    source: Input, root: str, matches: Iterable[Found | None], pattern: str
) -> Iterator[PhotoRow | Part | None]:
    # Manifests may lie in the output folder itself; it is what a run writes below that is left out.
    beside = tuple(folder for folder in source.exclude if folder != root)
    scan = Scan(source, root, beside)
    manifests = {*kinds.MANIFEST_SUFFIXES, ""}
    manifests |= {kinds.suffix_of(pattern)} & {*kinds.WORKBOOK_SUFFIXES}
    for found in matches:
        if found is None or scan.excludes(entry := found.entry) or scan.lies_in_output(entry):
            yield None
        elif instead := scan.left_out(entry):
            yield from instead
        elif entry.is_folder:
            yield Part("folder", entry.uri, root)
        elif kinds.suffix_of(entry.uri) in manifests:
            yield None if kinds.is_marker(scan.inside(entry.uri)) else Part("manifest", entry.uri)
        else:
            yield scan.row(found)


def _split_folder(source: Input, part: Part, flat: bool) -> Iterator[PhotoRow | Part | None]:
    scan = Scan(source, part.root)
    # The slash keeps a folder whose own name ends in one, as `a//b.jpg` has, apart from `a`.
    folder = f"{part.uri}/"
    if scan.is_output(folder):
        if source.locations == (part.uri,):
            raise InputError(
                f"{locations.public(part.uri)} is the output of a run, since it holds "
                f"{kinds.OUTPUT_MARKER}; give the folder of photos inside it that you mean"
            )
        yield scan.output_row(part.uri)
    elif flat and locations.scheme_of(part.uri) in locations.BUCKETS:
        yield from scan.rows_of_listing(source.store.files(folder))
    else:
        for found in with_sidecars(source.store.children(folder)):
            if found is None or scan.excludes(entry := found.entry):
                yield None
            elif not entry.is_folder:
                yield scan.row(found)
            elif instead := scan.left_out(entry):
                yield from instead
            else:
                yield Part("folder", entry.uri, part.root)


def _split_manifest(source: Input, part: Part) -> Iterator[PhotoRow | Part]:
    make_row = RowMaker(source, part.uri)
    with formats.opened(source, part.uri) as file:
        if part.kind == "row_group":
            records = parquet.read_row_group(file, source.uri_column, part.group)
        elif delivery := deliveries.read_delivery(file, part.uri):
            yield from (Part("manifest", uri, layout=delivery.layout) for uri in delivery.files)
            return
        elif (found := formats.format_of(file, part.uri)) in ("text", "workbook"):
            records = enumerate(formats.read_records(file, part.uri, source, found, part.layout), 1)
        elif found == "parquet":
            groups = range(parquet.count_row_groups(file, source.uri_column))
            yield from (Part("row_group", part.uri, group=group) for group in groups)
            return
        else:
            given = part.uri if source.more else source.location
            photo = _named(source, source.store.info(part.uri))
            yield file_row(storable(locations.public(given)), photo)
            return
        for number, record in records:
            yield make_row(number, record)
