"""What holds for every photo of an output: the takedowns, and what the user has agreed to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dctshield_transforms import locations
from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.records import Source

KEEP = "keep"
REPROTECT = "reprotect"

#: A setting, its old value and its new one.
Setting = tuple[str, str | None, str | None]


class Takedown(NamedTuple):
    """A source and one picture that it has shown. It is stored in the results table's columns."""

    source_uri: str
    #: The name that the photo had. It is not barred, and only lets a list be applied twice.
    name: str | None = None
    #: The digests are None where the source has not been read.
    source_sha256: str | None = None
    picture_sha256: str | None = None
    #: These two identify its protected files, which may themselves turn up as sources.
    output_sha256: str | None = None
    aliases: Sequence[str] = ()
    recorded_at: str | None = None


class Barred:
    """The sources and the pictures that takedowns bar."""

    def __init__(self, takedowns: Iterable[Takedown] = (), roots: Sequence[str] = ()) -> None:
        self._roots = roots
        self._places: set[str] = set()
        self._digests: set[str | None] = set()
        for takedown in takedowns:
            self._places.add(names.place_of(takedown.source_uri, roots))
            self._digests |= {*_digests(takedown), takedown.output_sha256} - {None}

    def names_source(self, source: Source) -> bool:
        """Whether a list named this source. An address without a token covers it with any token."""
        uris = source.source_uri, locations.without_hashed_parameters(source.source_uri)
        return any(names.place_of(uri, self._roots) in self._places for uri in uris)

    def __contains__(self, source: Source) -> bool:
        if not self._places:
            return False
        return not self._digests.isdisjoint(_digests(source)) or self.names_source(source)


def _digests(photo: Source | Takedown) -> tuple[str | None, ...]:
    return photo.source_sha256, photo.picture_sha256, *photo.aliases


class Rules(NamedTuple):
    """All that `decide` needs to know besides the photo itself."""

    barred: Barred = Barred()
    run_id: str = ""
    #: When the run began, in ISO 8601.
    now: str = ""
    #: No public file may have more metadata than this policy keeps. None changes no file.
    metadata: str | None = None
    #: `KEEP` or `REPROTECT`, if this run was given one.
    given_choice: str | None = None
    #: The choices that earlier runs were given.
    choices: Mapping[Setting, str] = {}
    retry_failed: bool = False

    def choice(self, differences: Iterable[Setting]) -> str | None:
        """What the user wants done with a published file whose settings differ in these ways."""
        chosen = {self.given_choice or self.choices.get(d) for d in differences}
        return None if None in chosen else KEEP if KEEP in chosen else next(iter(chosen), None)
