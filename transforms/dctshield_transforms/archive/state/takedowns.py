"""`takedowns/`: one table for each `prune --takedown`. Deleting a table undoes it."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence

from dctshield import PhotoError, Settings
from dctshield.photos.marker import read_marker
from dctshield_transforms import locations
from dctshield_transforms.archive.model.records import BARRED, Source, row_of
from dctshield_transforms.archive.model.rows import ResultRow, to_parquet
from dctshield_transforms.archive.model.rules import Barred, Takedown
from dctshield_transforms.archive.model.run import new_id
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.runtime.decoders import Decoder
from dctshield_transforms.storage import StorageError, Store, sha256

_rewriting = threading.Lock()


class Takedowns:
    """All that `takedowns/` held when it was read."""

    def __init__(self, output: Output, tables: Mapping[str, list[Takedown]] | None = None) -> None:
        self._output = output
        self._tables = dict(tables or {})
        self.all = [takedown for table in self._tables.values() for takedown in table]
        self.barred = Barred(self.all, output.roots)

    @classmethod
    def read(cls, output: Output) -> Takedowns:
        return cls(output).updated()

    def updated(self) -> Takedowns:
        """Reload and return the takedowns. That costs one listing, unless there are new ones."""
        listed = [name for name in self._output.names_in("takedowns") if name.endswith(".parquet")]
        if listed == list(self._tables):
            return self
        return Takedowns(self._output, {n: self._tables.get(n) or self._load(n) for n in listed})

    def add(self, takedowns: Iterable[Takedown]) -> None:
        self._write(f"{new_id()}.parquet", takedowns)

    def without_picture(self) -> list[Takedown]:
        """Those of schema 1, and those whose source could not be read when they were made."""
        return [takedown for takedown in self.all if not takedown.picture_sha256]

    def knowing(self, sources: Iterable[Source]) -> Takedowns:
        """These takedowns, with the missing pictures that the given sources supply."""
        pictures = {k: s.picture_sha256 for s in sources for k in (s.source_uri, s.source_sha256)}

        def completed(takedown: Takedown) -> Takedown:
            found = pictures.get(takedown.source_sha256) or pictures.get(takedown.source_uri)
            return takedown._replace(picture_sha256=takedown.picture_sha256 or found)

        return Takedowns(self._output, {n: [*map(completed, t)] for n, t in self._tables.items()})

    def learn(self, sources: Sequence[Source]) -> None:
        """Store those pictures in the takedowns' own tables, so that deleting one undoes all."""
        if sources:
            with _rewriting:
                stored = Takedowns.read(self._output)
                for name, table in stored.knowing(sources)._tables.items():
                    if table != stored._tables[name]:
                        self._write(name, table)

    def _load(self, name: str) -> list[Takedown]:
        return [
            self._takedown_of(row) for row in self._output.read_table(f"takedowns/{name}") or ()
        ]

    def _takedown_of(self, row: ResultRow) -> Takedown:
        uri = locations.public(row.source_uri or "")
        if self._output.path_of(uri):  # An earlier release stored a public file that it never saw.
            uri = locations.join(self._output.roots[0], row.name or "")
        return Takedown(uri, *(getattr(row, column) for column in Takedown._fields[1:]))

    def _write(self, name: str, takedowns: Iterable[Takedown]) -> None:
        self._output.write(f"takedowns/{name}", to_parquet(row_of(t, BARRED) for t in takedowns))


def aliases_in(data: bytes) -> tuple[str, ...]:
    """The digest of a protected file's image, which no change of its metadata alters."""
    marker = read_marker(data)
    return (marker["image"],) if marker else ()


def read_sources(store: Store, uris: Iterable[str]) -> Iterator[Source]:
    """The digests of those files that can be fetched.

    A file that cannot be decoded is identified by its bytes' hash. Web addresses are left out,
    since a list in a bucket must not make a worker call an address of its choosing.
    """
    settings, decoder = Settings(metadata="none"), Decoder()
    try:
        for uri in (uri for uri in uris if locations.scheme_of(uri) not in locations.WEB):
            try:
                data = store.read(uri, settings.max_bytes)
                fingerprint = decoder.read(data, settings).fingerprint
            except StorageError:
                continue
            except PhotoError:
                fingerprint = None
            digest = sha256(data)
            picture = fingerprint.picture if fingerprint else digest
            yield Source(uri, None, None, digest, picture, aliases=aliases_in(data))
    finally:
        decoder.close()
