"""What the ledger knows of a photo. It is stored flat, in the columns of the results table."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from dctshield.renditions import Rendition
from dctshield_transforms import locations
from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.failures import TAKEN_DOWN
from dctshield_transforms.archive.model.rows import MAIN, File, ResultRow
from dctshield_transforms.storage.entry import is_same_version

T = TypeVar("T", "Listing", "Source", "RecordedSettings", "Failure")


class Listing(NamedTuple):
    """The input row that named a photo."""

    manifest_uri: str | None = None
    manifest_row: int | None = None
    extra: Mapping[str, str] = {}


class Source(NamedTuple):
    """A source with its mask and sidecar. The digests are known only once these have been read."""

    source_uri: str = ""
    source_version: str | None = None
    source_bytes: int | None = None
    source_sha256: str | None = None
    picture_sha256: str | None = None
    rendering_sha256: str | None = None
    mask_uri: str | None = None
    mask_version: str | None = None
    mask_sha256: str | None = None
    sidecar_uri: str | None = None
    sidecar_version: str | None = None
    sidecar_sha256: str | None = None
    #: Further digests of this picture: above all, the marker's digest of each image made from it.
    aliases: Sequence[str] = ()


#: The `metadata_version` of a photo of which a run has rewritten only some files before it failed.
#: No policy has this version, so they are all rewritten again.
MIXED_METADATA = -1


class RecordedSettings(NamedTuple):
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
    #: The metadata policy, and the version of it that the release had.
    metadata: str | None = None
    metadata_version: int | None = None
    #: Whether the policy was applied to the file alone, without reading the source.
    metadata_filtered: bool = False


class Failure(NamedTuple):
    """Why the latest attempt gave no file."""

    #: `failed`, `skipped`, or `weak` for a result that was not allowed to replace a published file.
    status: str
    error_kind: str
    error: str | None
    #: Identifies what was attempted, so that the same is not paid for again.
    attempt_hash: str | None = None
    attempts: int | None = None
    retry_after: str | None = None


BARRED = Failure("skipped", TAKEN_DOWN, "a takedown list names this photo")


class Record(NamedTuple):
    """One photo under one name. With neither files nor a failure, it says to forget the pair."""

    name: str
    listing: Listing = Listing()
    #: The source as it was when the files were made.
    source: Source = Source()
    settings: RecordedSettings = RecordedSettings()
    #: The main file comes first. No other file may lie under the name.
    files: tuple[File, ...] = ()
    #: Beside files, this is of a later attempt than the one that made them.
    failure: Failure | None = None
    #: The renditions that cannot be made of this picture. They count only beside files.
    unmade: tuple[File, ...] = ()
    reason: str | None = None
    effect: str | None = None
    #: None for a failure that was found without reading the source.
    recorded_at: str | None = None
    #: The run that first saw this picture in this source.
    picture_since: str | None = None
    #: The pictures that this source showed before, each with the run that saw it replaced.
    retired_pictures: Mapping[str, str] = {}

    @classmethod
    def from_row(cls, row: ResultRow) -> Record:
        failure = _part(row, Failure) if row.error_kind else None
        if failure and row.output_path:  # The row's status is that of its file.
            failure = failure._replace(status="weak" if row.error_kind == "weak" else "failed")
        parts = _part(row, Listing), _part(row, Source), _part(row, RecordedSettings)
        files: tuple[File, ...] = ()
        unmade = files
        if row.output_path:
            files = File(*_COLUMNS[File](row)), *(f for f in row.renditions if f.output_path)
            unmade = tuple(f for f in row.renditions if not f.output_path)
        return cls(row.name or "", *parts, files, failure, unmade, *_COLUMNS[Record](row))

    @classmethod
    def joined(cls, parts: Mapping[str, Record]) -> Record:
        """The inverse of `part`. Of two renditions that have one path, the first is taken."""
        main = parts[MAIN]
        files, unmade = main.paths, []
        for rendition in filter(None, parts):
            file = _as_rendition(rendition, parts[rendition], main)
            if file.output_path:
                files.setdefault(_path(file, main.name), file)
            else:
                unmade.append(file)
        aliases = {alias for part in parts.values() for alias in part.source.aliases}
        source = main.source._replace(aliases=tuple(sorted(aliases)))
        return main._replace(source=source, files=tuple(files.values()), unmade=tuple(unmade))

    def part(self, rendition: str) -> Record:
        """The record of one file alone, with the settings, mask and failure that are its own.

        Each file is judged by its part, so a rendition follows the same rules as a main file.
        """
        if rendition == MAIN:
            alone = len(self.files) < 2 and not self.unmade
            return self if alone else self._replace(files=self.files[:1], unmade=())
        file = next((f for f in self.renditions if f.rendition == rendition), File(""))
        status = "weak" if file.error_kind == "weak" else "failed"
        failure = file.error_kind and Failure(
            status, file.error_kind, file.error, file.attempt_hash
        )
        own = json.loads(file.made_with) if file.made_with else {}
        return self._replace(
            source=self.source._replace(**own["mask"]) if "mask" in own else self.source,
            settings=self.settings._replace(**own["settings"])
            if "settings" in own
            else self.settings,
            files=(file,) if file.output_path else (),
            failure=failure or None,
            unmade=(),
            reason=file.reason,
            effect=file.effect,
        )

    def as_row(self) -> ResultRow:
        own = dict(zip(_OWN_COLUMNS, _COLUMNS[Record](self), strict=True))
        parts = self.listing, self.source, self.settings, self.failure, self.file
        return row_of(*parts, name=self.name or None, renditions=self.renditions, **own)

    def as_json(self) -> dict[str, Any]:
        values = {column: v for column, v in self.as_row()._asdict().items() if v is not None}
        return values | {"renditions": [file._asdict() for file in self.renditions]}

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.source.source_uri

    @property
    def file(self) -> File | None:
        """The main file."""
        return self.files[0] if self.files else None

    @property
    def renditions(self) -> tuple[File, ...]:
        return self.files and self.files[1:] + self.unmade

    @property
    def paths(self) -> dict[str, File]:
        """Each file by its path, as `Output.uri` takes that."""
        return {_path(file, self.name): file for file in self.files}

    @property
    def published(self) -> set[str]:
        """The renditions that have a public file, with `MAIN` if the main file is one."""
        return {file.rendition for file in self.files if file.status != "weak"}

    @property
    def is_published(self) -> bool:
        return any(file.status != "weak" for file in self.files)

    @property
    def shown(self) -> str | None:
        """The digest of what the files show. Schema 1 has only that of the source's bytes."""
        return self.source.rendering_sha256 or self.source.source_sha256

    def has_bytes_of(self, source: Source) -> bool:
        """Whether a source is known to be the very file that was recorded."""
        return self._matches(source, "source")

    def has_mask_of(self, source: Source) -> bool:
        return self._matches(source, "mask")

    def has_metadata_of(self, source: Source) -> bool:
        return self.has_bytes_of(source) and self._matches(source, "sidecar")

    def has_picture_of(self, source: Source) -> bool:
        """Whether a source is known to differ from the recorded one in its metadata at most."""
        rendering = source.rendering_sha256
        same = rendering is not None and rendering == self.source.rendering_sha256
        return same or self.has_metadata_of(source)

    def shows_other_picture_than(self, source: Source) -> bool:
        """Whether a source that has been read is known not to show the recorded picture."""
        known = self.source
        if not (source.source_sha256 and (self.files or known.picture_sha256)):
            return False
        if source.sidecar_uri or known.sidecar_uri:  # A sidecar may turn the same picture.
            digests = source.picture_sha256, known.picture_sha256
        else:
            digests = source.rendering_sha256, known.rendering_sha256
        return not self.has_bytes_of(source) and (None in digests or digests[0] != digests[1])

    def _matches(self, source: Source, role: str) -> bool:
        (uri, version, digest), known = _COLUMNS[role](source), _COLUMNS[role](self.source)
        if not (uri and known[0]):
            return uri == known[0]
        if digest and known[2]:
            return digest == known[2]
        # A web server may well give two files the same version.
        comparable = uri == known[0] or locations.scheme_of(uri) not in locations.WEB
        return comparable and is_same_version(version, known[1], self.recorded_at)


_OWN_COLUMNS = Record._fields[Record._fields.index("reason") :]
_MAIN_COLUMNS = File._fields[: File._fields.index("rendition")]
#: A rendition may differ from its main file in these. All files have one metadata policy.
_SETTINGS_COLUMNS = RecordedSettings._fields[: RecordedSettings._fields.index("metadata")]
MASK_COLUMNS = ("mask_uri", "mask_version", "mask_sha256")
_COLUMNS: dict[Any, Any] = {
    Record: operator.attrgetter(*_OWN_COLUMNS),
    File: operator.attrgetter(*_MAIN_COLUMNS),
    **{k: operator.attrgetter(*k._fields) for k in (Listing, Source, RecordedSettings, Failure)},
    **{
        role: operator.attrgetter(f"{role}_uri", f"{role}_version", f"{role}_sha256")
        for role in ("source", "mask", "sidecar")
    },
}


def _part(row: ResultRow, kind: type[T]) -> T:
    return kind._make(_COLUMNS[kind](row))


def _path(file: File, name: str) -> str:
    top = names.WEAK if file.status == "weak" else names.IMAGES
    path = names.path_of(name, names.format_of(file.output_path))
    return f"{top}/{names.folder_of(file.side)}{path}"


def _as_rendition(rendition: str, part: Record, main: Record) -> File:
    """A part as an element of the column `renditions`."""
    file, failure, own = part.file or File("failed"), part.failure, {}
    groups = (
        ("settings", _SETTINGS_COLUMNS, part.settings, main.settings),
        ("mask", MASK_COLUMNS, part.source, main.source),
    )
    for key, columns, its, usual in groups:
        if part.file and any(getattr(its, c) != getattr(usual, c) for c in columns):
            own[key] = {c: getattr(its, c) for c in columns}
    return file._replace(
        rendition=rendition,
        side=Rendition.parse(rendition).side,
        format=file.output_path and names.format_of(file.output_path),
        reason=part.reason,
        effect=part.effect,
        error_kind=failure.error_kind if failure else None,
        error=failure.error if failure else None,
        attempt_hash=failure.attempt_hash if failure else None,
        made_with=json.dumps(own) if own else None,
    )


def row_of(*parts: Any, **columns: Any) -> ResultRow:
    """A row with the columns of these parts. Of two parts with a status, the later one counts."""
    for part in filter(None, parts):
        fields = _MAIN_COLUMNS if isinstance(part, File) else part._fields
        columns.update(zip(fields, part, strict=False))
    return ResultRow(**columns)
