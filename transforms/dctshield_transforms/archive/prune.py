"""Finding the photos that should no longer be published, and removing them."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from dctshield import SettingsError
from dctshield_transforms import locations
from dctshield_transforms.archive.apply import files
from dctshield_transforms.archive.apply.sweep import sweep
from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.records import Record
from dctshield_transforms.archive.model.rows import SCHEMA_VERSION, now
from dctshield_transforms.archive.model.rules import Barred, Rules, Takedown
from dctshield_transforms.archive.model.run import RunOptions, new_id
from dctshield_transforms.archive.model.task import Amendment, Cause, Task
from dctshield_transforms.archive.plan import identity
from dctshield_transforms.archive.plan.decide import decide
from dctshield_transforms.archive.state import purges
from dctshield_transforms.archive.state.ledger import Ledger, shard_of
from dctshield_transforms.archive.state.output import PURGE_LIST, Output
from dctshield_transforms.archive.state.takedowns import Takedowns, read_sources
from dctshield_transforms.runtime.faults import RunError, fatal
from dctshield_transforms.storage import Store
from dctshield_transforms.storage.threads import thread_map


class PrunePlan(NamedTuple):
    """What one `prune` would do."""

    amendments: Sequence[Amendment]
    takedowns: Sequence[Takedown] = ()
    #: The entries of a takedown list that match no photo of the output.
    unknown: Sequence[str] = ()

    @property
    def records(self) -> list[Record]:
        return [amendment.before for amendment in self.amendments if amendment.before]


def orphans(output: Output, sources: Store, *, all_gone: bool = False) -> PrunePlan:
    """The photos whose source is gone, and the second copies of the others.

    Raises `RunError` where that cannot be told for sure.
    """
    ledger = Ledger.open(output)
    by_folder: dict[str, set[str]] = collections.defaultdict(set)
    for uri in (record.source.source_uri for record in ledger.records()):
        # A web address that is stored without its signature would look gone.
        if locations.scheme_of(uri) not in locations.WEB:
            by_folder[locations.parent(uri)].add(uri)

    def gone_from(folder: str) -> list[str]:
        listed = (entry.uri for entry in sources.children(folder) if not entry.is_folder)
        unseen = by_folder[folder].difference(listed)
        return [
            u for u in unseen if not any(map(sources.is_file, names.locations_of(u, output.roots)))
        ]

    with fatal("nothing was pruned, since the listing is incomplete"):
        gone = set().union(*thread_map(gone_from, list(by_folder)))
        plan = _plan(
            output, ledger, lambda uri: Cause.UNWANTED if uri in gone else Cause.SECOND_NAME
        )
        if not all_gone:
            lost = gone.intersection(r.source.source_uri for r in plan.records if r.files)
            _refuse_if_unmounted(output, sources, by_folder, lost)
    return plan


def unlisted(output: Output, listed: Iterable[str], *, all_gone: bool = False) -> PrunePlan:
    """The photos whose source is not among these."""
    ledger = Ledger.open(output)
    recorded = {record.source.source_uri for record in ledger.records()}
    uris = set(listed)
    # After a move or a new signature, a record has the old location until a run meets its photo.
    unmet = {identity.place_of(uri, output.roots) for uri in uris - recorded}
    staying = {u for u in recorded if u in uris or identity.place_of(u, output.roots) in unmet}
    if recorded and not (staying or all_gone):
        raise RunError(
            "nothing was pruned, since the manifest lists none of the output's photos, such as "
            f"{min(recorded)}. Relative paths start at the manifest's folder; if all are really "
            "to go, add --all-gone"
        )
    return _plan(output, ledger, lambda uri: None if uri in staying else Cause.UNWANTED)


def taken_down(output: Output, sources: Store, listed: Iterable[str]) -> PrunePlan:
    """The photos of these sources or public files, and every other that has the same picture."""
    ledger, earlier = Ledger.open(output), Takedowns.read(output).all
    entries = {_entry_key(output, uri): uri for uri in listed}
    matched, named = set(), []
    for record in ledger.records():
        keys = entries.keys() & _keys_of(
            output, record.source.source_uri, record.files and record.name
        )
        matched |= keys
        named += [record] * bool(keys)
    for takedown in earlier:
        matched |= entries.keys() & _keys_of(output, takedown.source_uri, takedown.name)
    unseen = [uri for key, uri in entries.items() if key not in matched]
    given = [uri for uri in entries.values() if not output.path_of(uri)]
    # A source may have changed since it was recorded, so both of its pictures are taken down.
    read = list(read_sources(sources, {*given, *(r.source.source_uri for r in named)}))
    new = [_takedown_of(Record("", source=source)) for source in read]
    new += map(Takedown, set(unseen).intersection(given).difference(s.source_uri for s in read))
    barred: list[Record] = []
    while True:  # A copy may have copies of its own, such as its protected file.
        new += _takedowns_of(output, named)
        barred += named
        everything, known = Barred(new, output.roots), {record.key for record in barred}
        if not (
            named := [r for r in ledger.records() if r.key not in known and r.source in everything]
        ):
            break
    pictures = {record.source.picture_sha256 for record in barred}
    unknown = set(unseen).difference(s.source_uri for s in read if s.picture_sha256 in pictures)
    plan = _plan(output, ledger, barred=Barred([*earlier, *new], output.roots))
    stored = {takedown._replace(recorded_at=None) for takedown in earlier}
    return PrunePlan(plan.amendments, [*{*new} - stored], sorted(unknown))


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


def carry_out(output: Output, plan: PrunePlan) -> str | None:
    """Store the takedowns, and delete files and records. Return the purge list's location."""
    if output.schema_version < SCHEMA_VERSION and (plan.amendments or plan.takedowns):
        Ledger.open(output).upgrade()
    amendments = plan.amendments
    if plan.takedowns:
        Takedowns(output).add(takedown._replace(recorded_at=now()) for takedown in plan.takedowns)
        # The ledger is read afresh, since a run may have published the photo meanwhile.
        amendments = _plan(output, Ledger(output), barred=Takedowns.read(output).barred).amendments
    by_shard = collections.defaultdict(list)
    for amendment in amendments:
        by_shard[shard_of(amendment.name)].append(amendment)
    faults = [
        fault for shard, some in by_shard.items() for fault in sweep(output, shard, some).faults
    ]
    if plan.takedowns:
        files.clear_set_aside(output)
    to_purge = purges.gather(output, prune_id := new_id())
    if faults:
        raise RunError(f"{len(faults):,} files could not be removed; prune again: {faults[0]}")
    return output.uri(PURGE_LIST.format(prune_id)) if to_purge else None


def _plan(
    output: Output,
    ledger: Ledger,
    cause_for: Callable[[str], Cause | None] = lambda uri: None,
    barred: Barred | None = None,
) -> PrunePlan:
    """Ask `decide` about every photo, telling it which ones this command does not want."""
    rules = Rules(barred or Barred())

    def amendments_of(task: Task) -> list[Amendment]:
        cause = cause_for(task.source.source_uri)
        found = decide(task._replace(pruned=cause), rules).amendments
        return [a for a in found if a.cause == Cause.TAKEN_DOWN or (cause and not a.after)]

    tasks = identity.all_unlisted(ledger.records, output.roots)
    return PrunePlan([amendment for task in tasks for amendment in amendments_of(task)])


def _entry_key(output: Output, uri: str) -> tuple[str, str]:
    """A list's entry as a public name or as a source. One never stands for the other."""
    if path := output.path_of(uri):
        return "name", output.name_at(path)[0]
    return "source", names.place_of(uri, output.roots)


def _keys_of(output: Output, uri: str, name: object) -> set[tuple[str, object]]:
    uris = uri, locations.without_hashed_parameters(uri)
    return {("name", name), *(("source", names.place_of(uri, output.roots)) for uri in uris)}


def _takedown_of(record: Record) -> Takedown:
    source, protected = record.source, record.file and record.file.output_sha256
    digests = source.source_sha256, source.picture_sha256, protected, tuple(source.aliases)
    return Takedown(source.source_uri, record.name or None, *digests)


def _takedowns_of(output: Output, records: Sequence[Record]) -> list[Takedown]:
    """Each record's takedown, with the pictures of its files, since those may have been copied."""
    stored = {file.output_uri or "": record for record in records for file in record.files}
    aliases: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for file in read_sources(output.store, stored):
        record = stored[file.source_uri]
        if file.source_sha256 in {recorded.output_sha256 for recorded in record.files}:
            aliases[record.key] |= {file.picture_sha256 or "", *file.aliases}
    return [
        _takedown_of(r)._replace(aliases=tuple(sorted({*r.source.aliases, *aliases[r.key]})))
        for r in records
    ]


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
