"""Whether a photo needs work, and why. Nothing here touches storage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dctshield import SettingsError
from dctshield_transforms.archive.faults import OVER_A_LIMIT, PASSING
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.rows import ResultRow
from dctshield_transforms.manifests import PhotoRow

#: Why a photo needs work, in the order in which `--limit` admits them. A change may be a redaction,
#: so it goes first; what failed before goes last, so that it cannot use up every night's limit.
REASONS = ("changed", "missing", "moved", "new", "settings", "reprotect", "retry")


class Task(NamedTuple):
    """One source on its way to a results row. It holds no pixels."""

    #: The row so far; its status stays `deferred` until something becomes of it.
    row: ResultRow
    #: Where to fetch from. Unlike the row's columns, these may hold secrets.
    source: str
    mask: str | None = None
    scanned: bool = False
    #: Further input rows that name the same source.
    duplicates: Sequence[ResultRow] = ()
    #: The ledger's row for this name.
    earlier: ResultRow | None = None
    #: The paths in the output that belong to this name and hold a file.
    files: Sequence[str] = ()
    #: Rows under other names that may be of the same photo, before it was moved.
    twins: Sequence[ResultRow] = ()

    def __repr__(self) -> str:
        return f"Task({self.row.source_uri})"

    @property
    def is_open(self) -> bool:
        return self.row.status == "deferred"

    def with_row(self, row: ResultRow) -> Task:
        return self._replace(row=row)

    def results(self) -> list[ResultRow]:
        """One results row for each input row."""
        return [self.row] + [
            self.row._replace(
                manifest_uri=other.manifest_uri,
                manifest_row=other.manifest_row,
                extra=other.extra,
                reason="duplicate",
            )
            for other in self.duplicates
        ]


def task_for(photo: PhotoRow, context: Context) -> Task:
    """An input row as a task. One that is not to be protected at all gets no name."""
    # In another process Beam decodes a row into a class of its own, which has no methods.
    photo = PhotoRow(*photo)
    columns = {
        "manifest_uri": photo.manifest_uri,
        "manifest_row": photo.manifest_row,
        "source_uri": photo.source_uri,
        "source_version": photo.source_version,
        "source_bytes": photo.size,
        "mask_uri": photo.mask_uri,
        "extra": dict(photo.extra),
    }
    if photo.status:
        columns |= {"status": photo.status, "error_kind": photo.error_kind, "error": photo.error}
    else:
        try:
            columns |= context.columns(photo.preset)
            columns["name"] = context.name_of(photo.source_uri)
        except SettingsError as error:
            columns |= {"status": "failed", "error_kind": "bad_preset", "error": str(error)}
    row = ResultRow(**columns)  # type: ignore[arg-type]
    if row.name and any(
        context.output.path_of(uri or "") for uri in (row.source_uri, row.mask_uri)
    ):
        row = row.failed("inside_output", "the source or its mask lies where this run writes")
    return Task(row, photo.source_location, photo.mask_location, photo.scanned)


def decide(
    tasks: list[Task],
    earlier: ResultRow | None,
    files: Mapping[str, str | None],
    context: Context,
) -> list[Task]:
    """Settle the input rows of one source, given the versions of its output files by path."""
    task, *others = sorted(tasks, key=lambda t: (t.row.manifest_uri or "", t.row.manifest_row or 0))
    if any((t.row.preset, t.row.mask_uri) != (task.row.preset, task.row.mask_uri) for t in others):
        places = ", ".join(f"row {t.row.manifest_row} of {t.row.manifest_uri}" for t in tasks[:3])
        message = f"the source is listed with different presets or masks: {places}"
        return [_failed(t.row.failed("conflict", message), t, earlier) for t in tasks]
    task = task._replace(duplicates=[other.row for other in others])
    row = task.row
    if not task.is_open:
        return [_failed(row, task, earlier)]
    reason = _reason(row, earlier, files, context) if earlier else "new"
    if earlier and reason is None:
        return [task.with_row(_as_before(row, earlier, context))]
    return [task._replace(row=row._replace(reason=reason), earlier=earlier, files=list(files))]


def same_settings(row: ResultRow, earlier: ResultRow) -> bool:
    """Whether the user asks for what they asked for then, whatever an upgrade makes of it."""
    alike = row.settings_hash == earlier.settings_hash or row.recipe_hash == earlier.recipe_hash
    return alike and row.target_sha256 == earlier.target_sha256


def is_outdated(row: ResultRow, earlier: ResultRow) -> bool:
    """Of two rows with the same settings: whether this release would make another file."""
    return bool(earlier.output_path) and row.recipe_hash != earlier.recipe_hash


def _failed(row: ResultRow, task: Task, earlier: ResultRow | None) -> Task:
    again = earlier and earlier.error_kind == row.error_kind
    reason = "retry" if again else "changed" if earlier else "new"
    return task.with_row(row._replace(reason=reason))


def _reason(
    row: ResultRow, earlier: ResultRow, files: Mapping[str, str | None], context: Context
) -> str | None:
    options = context.run.options
    same_mask = row.mask_version == earlier.mask_version and bool(row.mask_uri) == bool(
        row.mask_version
    )
    if not (row.source_version and row.source_version == earlier.source_version and same_mask):
        reason = "changed"
    elif not same_settings(row, earlier):
        reason = "settings"
    elif not earlier.output_path:
        limit_changed = earlier.error_kind in OVER_A_LIMIT and row.limits != earlier.limits
        asked = options.retry_failed and earlier.status == "failed"
        return "retry" if earlier.error_kind in PASSING or limit_changed or asked else None
    elif files != {earlier.output_path: earlier.output_version}:
        if earlier.status == "weak" and not files:  # Nobody needs to keep weak files.
            return None
        reason = "missing"
    elif options.reprotect and is_outdated(row, earlier):
        reason = "reprotect"
    else:
        return None
    failed_last_time = earlier.error_kind and (earlier.output_path or not earlier.recorded_at)
    return "retry" if failed_last_time else reason


def _as_before(row: ResultRow, earlier: ResultRow, context: Context) -> ResultRow:
    row = row.repeating(earlier)
    uri = row.output_path and context.output.uri(row.output_path)
    news = (row.source_uri, row.mask_uri, row.extra, uri, row.error_kind) != (
        earlier.source_uri,
        earlier.mask_uri,
        earlier.extra,
        earlier.output_uri,
        earlier.error_kind,
    )
    return row._replace(
        output_uri=uri,
        reason="refreshed" if news else "unchanged",
        outdated=bool(uri) and context.columns(row.preset)["recipe_hash"] != row.recipe_hash,
    )
