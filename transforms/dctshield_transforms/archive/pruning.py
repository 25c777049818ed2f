"""Finding the outputs that should no longer be published, and removing them."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable

from dctshield import SettingsError
from dctshield_transforms import locations
from dctshield_transforms.archive import names
from dctshield_transforms.archive.faults import TAKEN_DOWN, RunError
from dctshield_transforms.archive.ledger import Ledger, Rows, shard_of
from dctshield_transforms.archive.output import IMAGES, WEAK, Output
from dctshield_transforms.archive.rows import ResultRow, now
from dctshield_transforms.archive.run import RunOptions
from dctshield_transforms.storage import StorageError, Store
from dctshield_transforms.storage.threads import thread_map


def orphans(output: Output, sources: Store, *, all_gone: bool = False) -> list[ResultRow]:
    """The rows whose source is gone. Raises `RunError` where that cannot be told for sure."""
    ledger = Ledger(output)
    by_folder = collections.defaultdict(set)
    for row in ledger.rows():
        uri = row.source_uri or ""
        # A web address that is stored without its signature would look gone.
        if locations.scheme_of(uri) not in locations.WEB:
            by_folder[locations.parent(uri)].add(uri)
    try:
        gone = set().union(*thread_map(lambda f: _gone(sources, f, by_folder[f]), list(by_folder)))
        doomed = [row for row in ledger.rows() if row.source_uri in gone]
        if not all_gone:
            _refuse_if_unmounted(output, sources, by_folder, doomed)
    except StorageError as error:
        raise RunError(f"nothing was pruned, since the listing is incomplete: {error}") from None
    return doomed


def read_list(location: str, store: Store, options: RunOptions) -> list[str]:
    """The locations that a takedown list names. A list with a bad row is refused whole."""
    from dctshield_transforms.manifests import Input, read_manifests

    source = Input(
        location,
        store=store,
        uri_column=options.uri_column,
        encoding=options.manifest_encoding,
        # They are compared, and never fetched.
        allow_schemes=(locations.LOCAL, *locations.WEB),
    )
    rows = list(read_manifests(source))
    for row in rows:
        if row.status == "failed":
            raise SettingsError(f"nothing was pruned, since the list has a bad row: {row.error}")
    return [row.source_uri for row in rows if not row.status]


def taken_down(output: Output, listed: Iterable[str]) -> list[ResultRow]:
    """The rows of these sources or outputs, and blank ones for those that no run has seen.

    Photos with the very same bytes go too, whatever their name.
    """
    ledger = Ledger(output)
    wanted = {_name(output, uri): uri for uri in listed}
    uris = set(wanted.values())

    def is_listed(row: ResultRow) -> bool:
        return row.name in wanted or row.source_uri in uris

    named = list(filter(is_listed, itertools.chain(ledger.rows(), ledger.takedowns())))
    contents = {row.source_sha256 for row in named} - {None}
    known = [row for row in ledger.rows() if is_listed(row) or row.source_sha256 in contents]
    seen = {row.name for row in named} | {row.source_uri for row in named}
    unseen = ((name, uri) for name, uri in wanted.items() if not {name, uri} & seen)
    return known + [ResultRow(source_uri=uri, name=name) for name, uri in unseen]


def remove(output: Output, rows: list[ResultRow], *, takedown: bool) -> None:
    """Delete the files, then the rows. If that is cut short, doing it again finishes it."""
    ledger = Ledger(output)
    if takedown and rows:
        ledger.add_takedowns(map(_takedown_row, rows))
    # Every path that the photo may have, since a run that was killed may have left another.
    paths = (
        f"{top}/{names.path_of(row.name or '', kind)}"
        for row in rows
        for top in (IMAGES, WEAK)
        for kind in ("jpeg", "png")
    )
    recorded = {row.output_path for row in rows}
    for _ in thread_map(lambda path: _delete(output, path, path in recorded), paths):
        pass
    by_shard = collections.defaultdict(list)
    for row in rows:
        by_shard[shard_of(row.name or "")].append(row)
    for shard, doomed in by_shard.items():
        ledger.fold(shard, functools.partial(_forget, doomed))


def _gone(sources: Store, folder: str, wanted: set[str]) -> set[str]:
    unlisted = wanted.difference(entry.uri for entry in sources.children(folder))
    return {uri for uri in unlisted if not sources.exists(uri)}


def _refuse_if_unmounted(
    output: Output, sources: Store, folders: Iterable[str], doomed: list[ResultRow]
) -> None:
    """A drive that is not mounted, or a bucket out of sight, lists as empty without any error."""

    def place(folder: str) -> tuple[str, str, bool]:
        inside = locations.relative_to(f"{folder}/", output.source_root or "/") is not None
        return (*locations.split(folder)[:2], inside)

    affected = {place(locations.parent(row.source_uri or "")) for row in doomed if row.output_path}
    for group in affected:
        top, *others = (folder for folder in folders if place(folder) == group)
        for folder in others:
            while locations.relative_to(f"{folder}/", top) is None:
                top = locations.parent(top)
        if not any(sources.children(top)):
            raise RunError(
                f"nothing was pruned, since {top} is empty or absent and may only be unmounted; "
                "if all its photos are really gone, add --all-gone"
            )


def _name(output: Output, uri: str) -> str:
    if path := output.path_of(uri):
        return names.key_of(path.partition("/")[2])
    return names.source_key(uri, output.source_root or "/")


def _takedown_row(row: ResultRow) -> ResultRow:
    return ResultRow(
        name=row.name,
        source_uri=row.source_uri,
        source_version=row.source_version,
        source_bytes=row.source_bytes,
        source_sha256=row.source_sha256,
        status="skipped",
        error_kind=TAKEN_DOWN,
        error="a takedown list names this photo",
        recorded_at=now(),
    )


def _delete(output: Output, path: str, recorded: bool) -> None:
    from dctshield.photos import is_marked

    if recorded or is_marked(output.read(path) or b""):
        output.delete(path)


def _forget(doomed: list[ResultRow], rows: Rows) -> None:
    for row in doomed:
        rows.pop(row.name or "", None)
