"""The photos that must not be published again, by name, by bytes and by picture."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dctshield_transforms.archive import faults, names
from dctshield_transforms.archive.ledger import read_table
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.records import Failure, Source
from dctshield_transforms.archive.rows import ResultRow, to_parquet
from dctshield_transforms.archive.run import new_id

SKIPPED = Failure("skipped", faults.TAKEN_DOWN, "a takedown list names this photo")

_rewriting = threading.Lock()


class Takedown(NamedTuple):
    """One picture under one name. It is stored in the columns of the results table."""

    name: str
    source_uri: str
    #: The digests are None where the source has not been read.
    source_sha256: str | None = None
    picture_sha256: str | None = None
    #: Of its protected file, which may itself turn up as a source.
    output_sha256: str | None = None
    recorded_at: str | None = None


class Takedowns:
    """All that `takedowns/` held when it was read."""

    def __init__(self, output: Output, files: Mapping[str, list[Takedown]] | None = None) -> None:
        self._output = output
        self._files = dict(files or {})
        self.all = [takedown for takedowns in self._files.values() for takedown in takedowns]
        self.names = {takedown.name for takedown in self.all}
        self.names |= {names.source_key(t.source_uri, *output.roots) for t in self.all}
        self._uris = {takedown.source_uri for takedown in self.all}
        self._digests = {digest for takedown in self.all for digest in takedown[2:5] if digest}

    @classmethod
    def read(cls, output: Output) -> Takedowns:
        return cls(output).updated()

    def updated(self) -> Takedowns:
        """These and any that were made since. That costs one listing, unless there are some."""
        listed = [name for name in self._output.names_in("takedowns") if name.endswith(".parquet")]
        if listed == list(self._files):
            return self
        return Takedowns(self._output, {n: self._files.get(n) or self._load(n) for n in listed})

    def lists(self, name: str, source: Source) -> bool:
        """Whether a list named this very source or name."""
        return name in self.names or source.source_uri in self._uris

    def holds(self, name: str, source: Source) -> bool:
        """Whether a photo is taken down, as far as what is known of its source can tell."""
        digests = (source.source_sha256, source.picture_sha256)
        return self.lists(name, source) or not self._digests.isdisjoint(digests)

    def add(self, takedowns: Iterable[Takedown]) -> None:
        self._write(f"{new_id()}.parquet", takedowns)

    def without_picture(self) -> list[Takedown]:
        return [takedown for takedown in self.all if not takedown.picture_sha256]

    def learn(self, pictures: Mapping[Takedown, str]) -> None:
        """Store these takedowns' pictures in their own files, so that deleting one undoes all."""
        for name, known in self._files.items():
            if not pictures.keys().isdisjoint(known):
                with _rewriting:
                    if stored := self._load(name):
                        learnt = {t: t._replace(picture_sha256=p) for t, p in pictures.items()}
                        self._write(name, (learnt.get(takedown, takedown) for takedown in stored))

    def _load(self, name: str) -> list[Takedown]:
        rows = read_table(self._output, f"takedowns/{name}") or ()
        return [Takedown(*(getattr(row, column) for column in Takedown._fields)) for row in rows]

    def _write(self, name: str, takedowns: Iterable[Takedown]) -> None:
        rows = (ResultRow(**takedown._asdict(), **SKIPPED._asdict()) for takedown in takedowns)
        self._output.write(f"takedowns/{name}", to_parquet(rows))
