"""What `decide` is asked about, and what it answers. Neither holds any pixels."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dctshield_transforms import locations
from dctshield_transforms.archive.model.failures import LEFT_OUT_FOLDER
from dctshield_transforms.archive.model.records import (
    Failure,
    Listing,
    Record,
    RecordedSettings,
    Source,
)
from dctshield_transforms.archive.model.rows import MAIN, ResultRow
from dctshield_transforms.storage import Entry

# A web address that is stored without its signature would look gone.
_WEB = tuple(f"{scheme}://" for scheme in locations.WEB)


class Found(NamedTuple):
    """A file that the listing of the output shows under a name."""

    path: str
    entry: Entry
    #: Whether it lies in a folder that held the public files before `--images-output` changed.
    is_old_copy: bool = False


class Task(NamedTuple):
    """One photo: what the input asks for, what the output holds, and what a worker has learnt."""

    #: The source as it is now. It gains digests as more of it is read.
    source: Source
    #: None for a photo that the output holds and this run's input does not list.
    listing: Listing | None = None
    #: Where to fetch the `source`, `mask` and `sidecar` from. These may hold secrets.
    locations: Mapping[str, str] = {}
    scanned: bool = False
    #: The public name. It is empty if the row is too faulty to have one.
    name: str = ""
    #: Whether the manifest gave the name.
    is_named: bool = False
    settings: RecordedSettings = RecordedSettings()
    #: The renditions that the run asks for, as `--renditions` spells them.
    renditions: Sequence[str] = ()
    #: Further input rows that name the same source.
    duplicates: Sequence[Listing] = ()
    #: A fault that planning has found. It rules out a new file.
    failure: Failure | None = None

    #: The photo's records. The first is the one to go on from, and any others are second names.
    records: Sequence[Record] = ()
    #: Whether the records are of another location, and may turn out to be another photo's.
    unproven: bool = False
    #: The files under `name`, or None if the listing was not consulted.
    found: Sequence[Found] | None = None
    #: Records of other photos that may have this picture, and so a file to reuse.
    lookalikes: Sequence[Record] = ()
    #: What planning has decided: why it goes to a worker, and what that would do to its files.
    reason: str | None = None
    guarded_changes: Sequence[GuardedChange] = ()
    #: Whether the source is gone. None if that is not known.
    is_gone: bool | None = None
    #: The last run that saw this photo's picture replaced in some other source.
    retired_in: str = ""
    #: Why the photo is to be removed, if `prune` has chosen it or its input now leaves it out.
    pruned: Cause | None = None

    #: What went wrong on the worker.
    error: Failure | None = None
    #: Set if the source itself cannot be fetched or decoded.
    unreadable: Failure | None = None
    #: The name and digest of each recorded file that turned out to be missing or changed.
    lost: frozenset[tuple[str, str | None]] = frozenset()
    #: What each solve gave, by rendition.
    solved: Mapping[str, Record | Failure] = {}
    #: Whether the first record has just been stored, with its files.
    placed: bool = False

    def __repr__(self) -> str:
        return f"Task({self.source.source_uri})"

    @property
    def record(self) -> Record | None:
        return self.records[0] if self.records else None

    @property
    def is_decoded(self) -> bool:
        return self.source.rendering_sha256 is not None

    def failed(self, kind: str, message: str) -> Task:
        return self._replace(failure=Failure("failed", kind, message))

    def has_lost(self, record: Record) -> bool:
        """Whether a record has files, and every one of them is missing or changed."""
        lost = self.lost and record.files
        return bool(lost) and all((record.name, f.output_sha256) in self.lost for f in record.files)

    @property
    def attempt_hash(self) -> str:
        """Identifies all that this task brings to a worker."""
        versions = self.source.source_version, self.source.mask_version, self.source.sidecar_version
        return digest(self.name, versions, self.settings, *self.renditions)


def digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


class Step(enum.Enum):
    """Reading that brings new facts about a photo."""

    FETCH = enum.auto()
    DECODE = enum.auto()


@dataclasses.dataclass(frozen=True)
class Solve:
    """Make one file of the photo."""

    rendition: str = MAIN


@dataclasses.dataclass(frozen=True)
class Place:
    """Give each origin's file the name, verdict and metadata of its part, and store the whole.

    Both are by rendition. A part without a file has no origin.
    """

    origins: Mapping[str, Record]
    parts: Mapping[str, Record]


@dataclasses.dataclass(frozen=True)
class Rest:
    """No work is left. The outcome is either that of the photo's record, or a new failure."""

    failure: Failure | None = None
    as_recorded: bool = False


Action = Step | Solve | Place | Rest
#: What settings would do to a published file, as a verb, and the differences that would do it.
GuardedChange = tuple[str, tuple[tuple[str, str | None, str | None], ...]]


class Cause(enum.StrEnum):
    """Why the end of a run, or `prune`, attends to a record."""

    #: These two change no file. The second only counts a published photo whose source is gone.
    NOTE = "note"
    ORPHAN = "orphan"
    #: The files get a stricter metadata policy.
    METADATA = "metadata"
    #: The rest remove whatever lies under the name and has no record afterwards.
    LEFTOVER = "leftover"
    SECOND_NAME = "duplicate"
    TAKEN_DOWN = "taken_down"
    CHANGED = "changed"
    NO_PHOTO = "no_photo"
    SUPERSEDED = "superseded"
    UNWANTED = "unwanted"


class Amendment(NamedTuple):
    """Replace one record by another, or by none. It lapses if the record changes meanwhile."""

    cause: Cause
    before: Record | None
    after: Record | None

    @property
    def name(self) -> str:
        record = self.before or self.after
        return record.name if record else ""

    @property
    def touches_files(self) -> bool:
        harmless = self.cause in (Cause.NOTE, Cause.ORPHAN)
        return not harmless and bool(self.before and self.before.files)

    @property
    def unpublishes(self) -> bool:
        was_public = self.before is not None and self.before.is_published
        return was_public and not (self.after and self.after.files)


class Need(NamedTuple):
    """Why a file needs work, and what a forecast should expect of that work."""

    reason: str
    may_solve: bool = True
    effect: str | None = "replaced"


class Decision(NamedTuple):
    """What to do next for a photo, and how it stands if nothing more is done in this run."""

    action: Action
    #: One for each input row. Their status is `deferred` unless the action is `Rest`.
    rows: Sequence[ResultRow] = ()
    amendments: Sequence[Amendment] = ()
    guarded_changes: Sequence[GuardedChange] = ()
    #: By rendition, the files that need work.
    needs: Mapping[str, Need] = {}


class Retired(NamedTuple):
    """A picture that some source no longer shows, and the run that saw it replaced."""

    picture: str
    run_id: str


class LeftOut(NamedTuple):
    """A folder or file that an input skips, since it is a bin, a snapshot or a system's own."""

    manifest_uri: str | None
    uri: str


#: Loose ends that are only counted: a photo left for a later run, and a public file that went.
DEFERRED, REMOVED = "deferred", "removed"


def loose_ends(
    task: Task, decision: Decision
) -> Iterator[Amendment | Retired | LeftOut | Task | str]:
    """What the end of a run needs to know of a photo that gets no more work.

    The task itself is among them if its files are public though its source has not been seen.
    """
    yield from decision.amendments
    for record in task.records:
        yield from map(Retired._make, record.retired_pictures.items())
    if not isinstance(decision.action, Rest):
        yield DEFERRED
    if (
        task.listing
        and task.failure
        and task.failure.error_kind in (LEFT_OUT_FOLDER, "system_file")
    ):
        yield LeftOut(task.listing.manifest_uri, task.source.source_uri)
    unseen = (not task.listing or task.unreadable) and not task.unproven
    if unseen and task.record and task.record.files and not task.source.source_uri.startswith(_WEB):
        yield task
