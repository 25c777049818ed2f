"""The results row: one type for Beam and for Parquet."""

import datetime
import io
import itertools
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dctshield_transforms.runtime.faults import RunError

#: Raised when an earlier release would misread an output. Readers ignore columns they do not know.
SCHEMA_VERSION = 3

STATUSES = ("protected", "unchanged", "weak", "skipped", "deferred", "failed")

#: Why a photo needs work, in the order in which `--limit` admits them. A change may be a redaction,
#: so it goes first. What failed before goes last, so that it cannot use up every night's limit.
#: Released tables spell a changed limit `floor`.
REASONS = (
    *("changed", "metadata", "floor", "missing", "renamed", "moved", "new"),
    *("renditions", "settings", "reprotect", "retry"),
)
#: The reasons of a row that was worked on without a solve of its main file.
REWORKED = ("metadata", "floor", "renamed", "renditions")

#: Stands for the main file wherever a photo's files are told apart by their rendition.
MAIN = ""

_BATCH_ROWS = 10_000


class File(NamedTuple):
    """A protected file and its figures. A figure is taken from `Protected` by its name here.

    The main file is stored in the row's own columns, and each rendition as one element of the
    column `renditions`.
    """

    #: `protected` in `images/`, `weak` in `weak/`, or `failed` for a rendition that has no file.
    status: str
    output_path: str | None = None
    output_uri: str | None = None
    output_version: str | None = None
    output_bytes: int | None = None
    output_sha256: str | None = None
    width: int | None = None
    height: int | None = None
    steps: int | None = None
    latent_ratio: float | None = None
    latent_ratios: Mapping[str, float] = {}
    control_ratios: Mapping[str, float] = {}
    psnr: float | None = None
    ssim: float | None = None
    visibility: float | None = None
    likeness: float | None = None
    source_likeness: float | None = None
    control_likeness: float | None = None
    seconds: float | None = None
    device: str | None = None
    copied: bool = False
    computed_in: str | None = None
    #: As `--renditions` spells it, such as `640.webp`. Only a rendition has this and what follows.
    rendition: str = MAIN
    side: int | None = None
    format: str | None = None
    reason: str | None = None
    effect: str | None = None
    error_kind: str | None = None
    error: str | None = None
    attempt_hash: str | None = None
    #: The settings and the mask as JSON, where they are not those of the main file.
    made_with: str | None = None


class ResultRow(NamedTuple):
    """What became of one input row. docs/results.md describes each column."""

    manifest_uri: str | None = None
    manifest_row: int | None = None
    source_uri: str | None = None
    source_version: str | None = None
    source_bytes: int | None = None
    mask_uri: str | None = None
    mask_version: str | None = None
    extra: Mapping[str, str] = {}
    name: str | None = None
    status: str = "deferred"
    reason: str | None = None
    error_kind: str | None = None
    error: str | None = None
    source_sha256: str | None = None
    mask_sha256: str | None = None
    output_uri: str | None = None
    output_path: str | None = None
    output_version: str | None = None
    output_bytes: int | None = None
    output_sha256: str | None = None
    width: int | None = None
    height: int | None = None
    preset: str | None = None
    vae: str | None = None
    edit_range: str | None = None
    settings_hash: str | None = None
    recipe_hash: str | None = None
    target_sha256: str | None = None
    limits: str | None = None
    steps: int | None = None
    latent_ratio: float | None = None
    psnr: float | None = None
    ssim: float | None = None
    seconds: float | None = None
    device: str | None = None
    copied: bool = False
    outdated: bool = False
    computed_in: str | None = None
    recorded_at: str | None = None
    schema_version: int = SCHEMA_VERSION
    # New columns go last, since users' code may take a row apart by position.
    visibility: float | None = None
    latent_ratios: Mapping[str, float] = {}
    control_ratios: Mapping[str, float] = {}
    picture_sha256: str | None = None
    rendering_sha256: str | None = None
    settings: str | None = None
    effect: str | None = None
    attempt_hash: str | None = None
    attempts: int | None = None
    retry_after: str | None = None
    likeness: float | None = None
    source_likeness: float | None = None
    control_likeness: float | None = None
    metadata: str | None = None
    metadata_version: int | None = None
    metadata_filtered: bool = False
    sidecar_uri: str | None = None
    sidecar_version: str | None = None
    sidecar_sha256: str | None = None
    aliases: Sequence[str] = ()
    picture_since: str | None = None
    retired_pictures: Mapping[str, str] = {}
    renditions: Sequence[File] = ()


_ARROW_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    Sequence[str]: pa.list_(pa.string()),
    Mapping[str, str]: pa.map_(pa.string(), pa.string()),
    Mapping[str, float]: pa.map_(pa.string(), pa.float64()),
}


def _arrow_fields(kind: type) -> list[tuple[str, pa.DataType]]:
    hints = typing.get_type_hints(kind).items()
    return [(c, _ARROW_TYPES.get(h) or _ARROW_TYPES[typing.get_args(h)[0]]) for c, h in hints]


_ARROW_TYPES[Sequence[File]] = pa.list_(pa.struct(_arrow_fields(File)))
SCHEMA = pa.schema(_arrow_fields(ResultRow))


def main_figure(row: ResultRow | File) -> str:
    """The figure by which a row's file is judged, in words."""
    if row.likeness is None:
        return f"latent_ratio {row.latent_ratio or 0:.3f}"
    return f"likeness {row.likeness:.3f} of {row.source_likeness or 0:.3f}"


def now(after: str | None = None) -> str:
    """The time in UTC, as ISO 8601 text that sorts; later than `after` even if clocks disagree."""
    time = datetime.datetime.now(datetime.UTC)
    if after:
        time = max(time, datetime.datetime.fromisoformat(after) + datetime.timedelta.resolution)
    return time.isoformat(timespec="microseconds")


def check_version(version: int) -> None:
    """Refuse what a later release wrote, which this one would misread or cut short."""
    if version > SCHEMA_VERSION:
        raise RunError(
            f"the output has schema_version {version} and this release knows {SCHEMA_VERSION}; "
            "upgrade dctshield"
        )


def from_stored(values: Mapping[str, Any]) -> ResultRow:
    """A row from any release up to this one; columns that it lacks take their defaults."""
    check_version(values["schema_version"])
    row = _known(ResultRow, values)
    renditions = tuple(_known(File, rendition) for rendition in row.renditions)
    return row._replace(aliases=tuple(row.aliases), renditions=renditions)


def to_parquet(rows: Iterable[Sequence[Any]], schema: pa.Schema = SCHEMA) -> bytes:
    """A Parquet file of rows whose values come in the order of the schema's columns."""
    buffer = io.BytesIO()
    remaining = iter(rows)
    with pq.ParquetWriter(buffer, schema, compression="zstd") as writer:
        while batch := list(itertools.islice(remaining, _BATCH_ROWS)):
            writer.write_batch(pa.record_batch(list(zip(*batch, strict=True)), schema=schema))
    return buffer.getvalue()


def from_parquet(data: bytes) -> Iterator[ResultRow]:
    """The rows of a table from any release up to this one."""
    for batch in pq.ParquetFile(pa.BufferReader(data)).iter_batches(_BATCH_ROWS):
        check_version(max(batch["schema_version"].to_pylist()))
        yield from from_arrow(batch)


def from_arrow(batch: pa.RecordBatch) -> Iterator[ResultRow]:
    """The rows of a batch. Columns that it lacks take their defaults."""
    return _tuples(ResultRow, batch.to_struct_array())


def _known(kind: Any, values: Mapping[str, Any]) -> Any:
    return kind(**{column: values[column] for column in kind._fields if column in values})


def _tuples(kind: Any, stored: pa.StructArray) -> Iterator[Any]:
    found = dict(zip(stored.type.names, map(_values, stored.flatten()), strict=True))
    columns = (found.get(c) or [kind._field_defaults[c]] * len(stored) for c in kind._fields)
    return map(kind._make, zip(*columns, strict=True)) if len(stored) else iter(())


def _values(column: pa.Array) -> list[Any]:
    """Arrow's own way to turn nested values into dicts takes longer than all the rest of a row."""
    if pa.types.is_struct(column.type):
        return list(_tuples(File, column))
    if pa.types.is_map(column.type):
        kind: Any = dict
        items = list(zip(column.keys.to_pylist(), column.items.to_pylist(), strict=True))
    elif pa.types.is_list(column.type):
        kind, items = tuple, _values(column.values)
    else:
        return column.to_pylist()
    return [kind(items[a:b]) for a, b in itertools.pairwise(column.offsets.to_pylist())]
