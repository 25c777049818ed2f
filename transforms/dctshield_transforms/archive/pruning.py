"""Finding the photos that should no longer be published, and removing them."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dctshield import SettingsError
from dctshield_transforms import locations
from dctshield_transforms.archive import names
from dctshield_transforms.archive.faults import RunError, fatal
from dctshield_transforms.archive.ledger import Ledger, Records, shard_of
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.records import Record
from dctshield_transforms.archive.rows import now
from dctshield_transforms.archive.run import RunOptions
from dctshield_transforms.archive.takedowns import Takedown, Takedowns
from dctshield_transforms.archive.withdrawal import Sweep, is_gone, read_sources, withdraw
from dctshield_transforms.storage import Store
from dctshield_transforms.storage.threads import thread_map


class Doomed(NamedTuple):
    """What one `prune` would do."""

    records: Sequence[Record]
    takedowns: Sequence[Takedown] = ()
    #: The entries of a takedown list that the output has never seen.
    unknown: Sequence[str] = ()


def orphans(output: Output, sources: Store, *, all_gone: bool = False) -> Doomed:
    """The photos whose source is gone, and the second copies of the others.

    Raises `RunError` where that cannot be told for sure.
    """
    ledger = Ledger(output)
    by_folder: dict[str, set[str]] = collections.defaultdict(set)
    published: dict[str, list[str]] = collections.defaultdict(list)
    for record in ledger.records():
        uri = record.source.source_uri
        if record.is_published:
            published[uri].append(record.name)
        if locations.scheme_of(uri) not in locations.WEB:
            by_folder[locations.parent(uri)].add(uri)

    def gone_from(folder: str) -> set[str]:
        listed = (entry.uri for entry in sources.children(folder) if not entry.is_folder)
        return {
            uri for uri in by_folder[folder].difference(listed) if is_gone(output, sources, uri)
        }

    second = {name for uri in published for name in _second_copies(output, uri, published[uri])}
    with fatal("nothing was pruned, since the listing is incomplete"):
        gone = set().union(*thread_map(gone_from, list(by_folder)))
        doomed = [r for r in ledger.records() if r.source.source_uri in gone or r.name in second]
        if not all_gone:
            lost = (r.source.source_uri for r in doomed if r.file and r.source.source_uri in gone)
            _refuse_if_unmounted(output, sources, by_folder, lost)
    return Doomed(doomed)


def unlisted(output: Output, listed: Iterable[str], *, all_gone: bool = False) -> Doomed:
    """The photos whose source is not among these."""
    uris = set(listed)
    # After the archive has moved, a record has the old location until a run meets its photo.
    mirrored = {names.source_key(uri, *output.roots) for uri in uris}
    doomed, any_stays = [], False
    for record in Ledger(output).records():
        uri = record.source.source_uri
        if uri in uris or names.source_key(uri, *output.roots) in mirrored:
            any_stays = True
        else:
            doomed.append(record)
    if doomed and not (any_stays or all_gone):
        raise RunError(
            "nothing was pruned, since the manifest lists none of the output's photos, such as "
            f"{doomed[0].source.source_uri}. Relative paths start at the manifest's folder; if all "
            "are really to go, add --all-gone"
        )
    return Doomed(doomed)


def read_list(location: str, store: Store, options: RunOptions) -> list[str]:
    """The locations that a manifest names. With a bad row or an unread part, it is refused."""
    from dctshield_transforms.manifests import Input, read_manifests

    source = Input(
        location,
        store=store,
        uri_column=options.uri_column,
        encoding=options.manifest_encoding,
        # They are compared and at most fingerprinted, and never published.
        allow_schemes=(locations.LOCAL, *locations.WEB),
    )
    uris = []
    for row in read_manifests(source):
        if row.status == "failed":
            raise SettingsError(f"nothing was pruned, since the list has a bad row: {row.error}")
        if not row.status:
            uris.append(row.source_uri)
    return uris


def taken_down(output: Output, sources: Store, listed: Iterable[str]) -> Doomed:
    """The photos of these sources or outputs, and every other that has the same picture."""
    ledger = Ledger(output)
    wanted = {_name(output, uri): uri for uri in listed}
    uris = set(wanted.values())

    def is_listed(takedown: Takedown) -> bool:
        return takedown.name in wanted or takedown.source_uri in uris

    recorded = map(_takedown_of, ledger.records())
    named = [*filter(is_listed, recorded), *filter(is_listed, Takedowns.read(output).all)]
    seen = {takedown.name for takedown in named} | {takedown.source_uri for takedown in named}
    unknown = {uri: name for name, uri in wanted.items() if not {name, uri} & seen}
    name_of = {takedown.source_uri: takedown.name for takedown in named} | unknown
    # A source may have changed since it was recorded, so both of its pictures are taken down.
    read = read_sources(sources, (uri for uri in name_of if not output.path_of(uri)))
    named += [_takedown_of(Record(name_of[source.source_uri], source=source)) for source in read]
    named += [Takedown(name, uri) for uri, name in unknown.items()]

    matching = Takedowns(output, {"": named})
    doomed = [record for record in ledger.records() if matching.holds(record.name, record.source)]
    return Doomed(doomed, _merged([*named, *map(_takedown_of, doomed)]), list(unknown))


def remove(output: Output, sources: Store, doomed: Doomed) -> None:
    """Delete the files, then the records. If that is cut short, doing it again finishes it."""
    if doomed.takedowns:
        stored = {takedown._replace(recorded_at=None) for takedown in Takedowns.read(output).all}
        if new := [t._replace(recorded_at=now()) for t in doomed.takedowns if t not in stored]:
            Takedowns(output).add(new)
        # The ledger is read afresh, since a run may have published the photo meanwhile.
        sweep = Sweep(output, sources, Takedowns.read(output), {}, [])
        for shard in sweep.shards():
            sweep.fold(shard)
        sweep.finish()
        return
    for _ in thread_map(functools.partial(withdraw, output), doomed.records):
        pass
    by_shard = collections.defaultdict(list)
    for record in doomed.records:
        by_shard[shard_of(record.name)].append(record.name)
    for shard, forgotten in by_shard.items():
        Ledger(output).fold(shard, functools.partial(_forget, forgotten))


def _second_copies(output: Output, uri: str, published: list[str]) -> list[str]:
    """All of a source's names but the one that runs keep up to date."""
    if len(published) == 1:
        return []
    mirrored = names.source_key(uri, *output.roots)
    return sorted(published, key=lambda name: (name != mirrored, name))[1:]


def _refuse_if_unmounted(
    output: Output, sources: Store, folders: Iterable[str], lost: Iterable[str]
) -> None:
    """A drive that is not mounted, or a bucket out of sight, lists as empty without any error."""

    def place(folder: str) -> tuple[str, str, bool]:
        inside = locations.relative_to(f"{folder}/", output.roots[0]) is not None
        return (*locations.split(folder)[:2], inside)

    for group in {place(locations.parent(uri)) for uri in lost}:
        top = locations.shared_folder(*(f for f in folders if place(f) == group)) or "/"
        if not any(sources.children(top)):
            raise RunError(
                f"nothing was pruned, since {top} is empty or absent and may only be unmounted; "
                "if all its photos are really gone, add --all-gone"
            )


def _name(output: Output, uri: str) -> str:
    if path := output.path_of(uri):
        return names.key_of(path.partition("/")[2])
    return names.source_key(uri, *output.roots)


def _takedown_of(record: Record) -> Takedown:
    source = record.source
    protected = record.file.output_sha256 if record.file else None
    return Takedown(
        record.name, source.source_uri, source.source_sha256, source.picture_sha256, protected
    )


def _merged(takedowns: list[Takedown]) -> list[Takedown]:
    """Without repeats, and without those that say less than another of the same name."""
    pictures = {t.source_sha256: t.picture_sha256 for t in takedowns if all(t[2:4])}
    read = {takedown.name for takedown in takedowns if takedown.source_sha256}
    kept = (t for t in takedowns if t.source_sha256 or t.picture_sha256 or t.name not in read)
    return list(
        dict.fromkeys(
            t._replace(
                picture_sha256=t.picture_sha256 or pictures.get(t.source_sha256), recorded_at=None
            )
            for t in kept
        )
    )


def _forget(forgotten: list[str], records: Records) -> None:
    for name in forgotten:
        records.pop(name, None)
