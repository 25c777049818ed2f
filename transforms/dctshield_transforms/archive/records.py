"""What the ledger knows of one photo. It is stored flat, in the columns of the results table."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from dctshield_transforms.archive import names
from dctshield_transforms.archive.output import Output, stored_path
from dctshield_transforms.archive.rows import ResultRow

T = TypeVar("T", "Listing", "Source", "Making", "File", "Failure")


class Listing(NamedTuple):
    """The input row that named a photo."""

    manifest_uri: str | None = None
    manifest_row: int | None = None
    extra: Mapping[str, str] = {}


class Source(NamedTuple):
    """A source and its mask. The digests are known only once these have been read."""

    source_uri: str = ""
    source_version: str | None = None
    source_bytes: int | None = None
    source_sha256: str | None = None
    picture_sha256: str | None = None
    rendering_sha256: str | None = None
    mask_uri: str | None = None
    mask_version: str | None = None
    mask_sha256: str | None = None


class Making(NamedTuple):
    """The settings under which a photo was, or is to be, protected."""

    preset: str | None = None
    vae: str | None = None
    edit_range: str | None = None
    #: Those that the user gave, as JSON. None if they can no longer be found out.
    settings: str | None = None
    settings_hash: str | None = None
    recipe_hash: str | None = None
    target_sha256: str | None = None
    limits: str | None = None


class File(NamedTuple):
    """A protected file, and the figures measured on it."""

    #: `protected` in `images/`, and `weak` in `weak/`.
    status: str
    output_path: str
    output_uri: str | None = None
    output_version: str | None = None
    output_bytes: int | None = None
    output_sha256: str | None = None
    width: int | None = None
    height: int | None = None
    steps: int | None = None
    latent_ratio: float = 0.0
    latent_ratios: Mapping[str, float] = {}
    control_ratios: Mapping[str, float] = {}
    psnr: float = 0.0
    ssim: float | None = None
    visibility: float | None = None
    seconds: float | None = None
    device: str | None = None
    copied: bool = False
    computed_in: str | None = None

    @property
    def format(self) -> str:
        return names.format_of(self.output_path)


class Failure(NamedTuple):
    """Why the latest attempt gave no file."""

    #: `failed`, `skipped`, or `weak` for a result that was not let replace a published file.
    status: str
    error_kind: str
    error: str | None
    #: Names what was attempted, so that the same is not paid for again.
    attempt_hash: str | None = None
    attempts: int | None = None
    retry_after: str | None = None


class Record(NamedTuple):
    """One photo in the ledger. With neither file nor failure, it says to forget the name."""

    name: str
    listing: Listing = Listing()
    source: Source = Source()
    making: Making = Making()
    file: File | None = None
    #: Beside a file, it is of a later attempt than the one that made the file.
    failure: Failure | None = None
    reason: str | None = None
    effect: str | None = None
    #: None for a failure that no worker recorded.
    recorded_at: str | None = None

    @classmethod
    def from_row(cls, row: ResultRow) -> Record:
        failure = None
        if row.error_kind:
            failure = part_of(row, Failure)
            if row.output_path:
                failure = failure._replace(status="weak" if row.error_kind == "weak" else "failed")
        return cls(
            row.name or "",
            part_of(row, Listing),
            part_of(row, Source),
            part_of(row, Making),
            part_of(row, File) if row.output_path else None,
            failure,
            row.reason,
            row.effect,
            row.recorded_at,
        )

    def as_row(self) -> ResultRow:
        parts = self.listing, self.source, self.making, self.failure, self.file
        own = {"reason": self.reason, "effect": self.effect, "recorded_at": self.recorded_at}
        return row_of(*parts, name=self.name, **own)

    @property
    def is_published(self) -> bool:
        return self.file is not None and self.file.status != "weak"

    @property
    def path(self) -> str | None:
        """Where the file lies, as `Output.uri` takes it."""
        return self.file and stored_path(self.name, self.file.status, self.file.output_path)

    def located(self, output: Output) -> Record:
        """This record, with its file's location as it is today."""
        if not (self.file and (path := self.path)):
            return self
        file = self.file._replace(output_uri=output.uri(path), output_path=output.relative(path))
        return self._replace(file=file)


_COLUMNS = {k: operator.attrgetter(*k._fields) for k in (Listing, Source, Making, File, Failure)}


def part_of(row: ResultRow, kind: type[T]) -> T:
    return kind._make(_COLUMNS[kind](row))


def row_of(*parts: Listing | Source | Making | File | Failure | None, **columns: Any) -> ResultRow:
    """A row with the columns of these parts. Of two that have a status, the later one counts."""
    for part in filter(None, parts):
        columns.update(zip(part._fields, part, strict=True))
    return ResultRow(**columns)
