"""Taking files out of an output: for `prune`, and for what a run must not leave published."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping

from dctshield import PhotoError, Settings
from dctshield.photos import is_marked
from dctshield_transforms import locations
from dctshield_transforms.archive import names
from dctshield_transforms.archive.ledger import Ledger, Records, note, shard_of
from dctshield_transforms.archive.output import IMAGES, WEAK, Output
from dctshield_transforms.archive.pictures import Pictures
from dctshield_transforms.archive.records import Record, Source
from dctshield_transforms.archive.rows import ResultRow, now
from dctshield_transforms.archive.run import new_id
from dctshield_transforms.archive.takedowns import SKIPPED, Takedowns
from dctshield_transforms.runtime.decoders import Decoder
from dctshield_transforms.storage import StorageError, Store, sha256
from dctshield_transforms.storage.threads import thread_map

_SUPERSEDED = "superseded"


def is_ours(data: bytes, record: Record | None = None) -> bool:
    """Whether dctshield wrote a file. No other is ever replaced or deleted."""
    recorded = record and record.file and record.file.output_sha256
    return is_marked(data) or sha256(data) == recorded


def withdraw(output: Output, record: Record) -> bool:
    """Delete every file that a photo may have, and tell whether one was public.

    A run that was killed may have left another than the recorded one.
    """
    recorded = record.path and output.uri(record.path)
    found = bool(recorded and record.is_published and output.store.exists(recorded))
    if recorded:
        output.store.delete(recorded)
    _delete(output, record.name, [output.uri(WEAK)], is_ours)
    return _delete(output, record.name, _public_folders(output), is_ours) or found


def is_gone(output: Output, sources: Store, uri: str) -> bool:
    """Whether no file is at `uri` any more, nor at the same path under today's source root."""
    if locations.scheme_of(uri) in locations.WEB:
        return False  # An address that is stored without its signature would look gone.
    paths = filter(None, (locations.relative_to(uri, root) for root in output.earlier_roots))
    places = [uri, *(locations.join(output.roots[0], path) for path in paths)]
    return not any(map(sources.is_file, places))


def read_sources(sources: Store, uris: Iterable[str]) -> Iterator[Source]:
    """The digests of those sources that can be fetched. What is no picture stands for itself."""
    settings, decoder = Settings(metadata="none"), Decoder()
    try:
        # A list in a bucket must not make a worker call an address of its choosing.
        for uri in (uri for uri in uris if locations.scheme_of(uri) not in locations.WEB):
            try:
                data = sources.read(uri, settings.max_bytes)
                fingerprint = decoder.read(data, settings).fingerprint
            except StorageError:
                continue
            except PhotoError:
                fingerprint = None
            picture = fingerprint.picture if fingerprint else sha256(data)
            yield Source(uri, source_sha256=sha256(data), picture_sha256=picture)
    finally:
        decoder.close()


def mark_superseded(output: Output, records: Iterable[Record]) -> None:
    """Note the files that show a picture which another of its sources no longer does.

    The end of a run removes those whose own source is gone: such a photo was renamed, and then
    edited or redacted under its new name.
    """
    if files := {r.name: r.file.output_sha256 for r in records if r.file}:
        output.write_json(f"{_SUPERSEDED}/{new_id()}.json", {"files": files})


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Removes what is taken down or superseded, whichever run published it and whenever."""

    output: Output
    sources: Store
    takedowns: Takedowns
    #: The digest of each superseded file, by name.
    superseded: Mapping[str, str]
    #: The files of `superseded/` that said so.
    marks: list[str]

    @classmethod
    def open(cls, output: Output, sources: Store) -> Sweep:
        """Also reads the sources of takedowns whose picture is not known yet, and stores it."""
        takedowns = Takedowns.read(output)
        unknown = takedowns.without_picture()
        uris = {takedown.source_uri for takedown in unknown}
        if found := {s.source_uri: s.picture_sha256 for s in read_sources(sources, uris)}:
            takedowns.learn({t: p for t in unknown if (p := found.get(t.source_uri))})
            takedowns = Takedowns.read(output)
        marks = [f"{_SUPERSEDED}/{n}" for n in output.names_in(_SUPERSEDED) if n.endswith(".json")]
        superseded: dict[str, str] = {}
        for mark in filter(None, map(output.read_json, marks)):
            superseded |= mark["files"]
        return cls(output, sources, takedowns, superseded, marks)

    def shards(self) -> list[str]:
        """The shards that `fold` may change."""
        if self.takedowns.all:
            return Ledger(self.output).shards()
        return sorted(set(map(shard_of, self.superseded)))

    def fold(self, shard: str, rows: Iterable[ResultRow] = ()) -> int:
        """Note these rows in a shard, sweep it and fold it. Count the published files that went."""
        removed = 0

        def amend(records: Records) -> None:
            nonlocal removed
            note(records, rows)
            removed = self._sweep(records)

        Ledger(self.output).fold(shard, amend)
        return removed

    def _sweep(self, records: Records) -> int:
        doomed = [record for record in records.values() if self._must_go(record)]
        removed = sum(thread_map(lambda record: withdraw(self.output, record), doomed))
        for record in doomed:
            listed = self.takedowns.lists(record.name, record.source)
            if self.takedowns.holds(record.name, record.source) and not listed:
                # Its digests are kept, so that later runs know the copy without reading it.
                later = now(after=record.recorded_at)
                records[record.name] = record._replace(
                    file=None, failure=SKIPPED, effect="removed", recorded_at=later
                )
            else:
                del records[record.name]
        return removed

    def finish(self) -> int:
        """After the shards: remove and count such files that a killed run left without a record."""
        output, folders = self.output, _public_folders(self.output)

        def by_name(name: str) -> bool:
            return _delete(output, name, folders, is_ours)

        def by_picture(picture: str | None) -> int:
            return sum(
                _delete(output, r.name, folders, _has_digest(r.file.output_sha256))
                for r in Pictures(output).records(picture)
                if r.file
            )

        pictures = {takedown.picture_sha256 for takedown in self.takedowns.all}
        removed = sum(thread_map(by_name, self.takedowns.names))
        removed += sum(thread_map(by_picture, pictures))
        for mark in self.marks:
            output.delete(mark)
        return removed

    def _must_go(self, record: Record) -> bool:
        if self.takedowns.holds(record.name, record.source):
            return record.file is not None or self.takedowns.lists(record.name, record.source)
        if not record.file or self.superseded.get(record.name) != record.file.output_sha256:
            return False
        try:
            return is_gone(self.output, self.sources, record.source.source_uri)
        except StorageError:
            return False


def _public_folders(output: Output) -> list[str]:
    return [output.uri(IMAGES), *output.old_image_folders]


def _has_digest(digest: str | None) -> Callable[[bytes], bool]:
    return lambda data: sha256(data) == digest


def _delete(
    output: Output, name: str, folders: Iterable[str], test: Callable[[bytes], bool]
) -> bool:
    """Delete a name's files in these folders, those that pass the test. Tell if there were any."""
    uris = (locations.join(f, names.path_of(name, kind)) for f in folders for kind in names.FORMATS)
    doomed = [uri for uri in uris if (data := output.store.read_if_there(uri)) and test(data)]
    for uri in doomed:
        output.store.delete(uri)
    return bool(doomed)
