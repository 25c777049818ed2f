"""What a run learns from storage before it looks at any row."""

from __future__ import annotations

import dataclasses
import datetime
import functools
from collections.abc import Sequence

from dctshield import Settings, SettingsError
from dctshield_transforms import locations
from dctshield_transforms.archive.model import changes, names
from dctshield_transforms.archive.model.records import (
    Failure,
    Listing,
    Record,
    RecordedSettings,
    Source,
)
from dctshield_transforms.archive.model.rules import KEEP, REPROTECT, Rules
from dctshield_transforms.archive.model.run import Run
from dctshield_transforms.archive.model.task import Task, digest
from dctshield_transforms.archive.plan.guard import Census
from dctshield_transforms.archive.state import earlier_formats, run_files
from dctshield_transforms.archive.state.ledger import Ledger
from dctshield_transforms.archive.state.output import Output, open_output
from dctshield_transforms.archive.state.takedowns import Takedowns, read_sources
from dctshield_transforms.manifests import PhotoRow, default_source_root
from dctshield_transforms.runtime.faults import fatal
from dctshield_transforms.storage import sha256


@dataclasses.dataclass(frozen=True)
class Context:
    """A run, with its output as the run will record it."""

    run: Run
    output: Output
    takedowns: Takedowns
    rules: Rules
    target_sha256: str | None = None
    #: What `begin` has to store: records for an earlier format, and pictures for takedowns.
    adopted: Sequence[Record] = ()
    taken_down: Sequence[Source] = ()
    #: What planning has counted. It is empty until the guard has passed the run.
    census: Census = dataclasses.field(default_factory=Census)

    @classmethod
    def open(cls, run: Run) -> Context:
        """Reads, and writes nothing."""
        output, options, target = open_output(run), run.options, None
        if run.settings.target:
            with fatal("cannot read the target"):
                target = sha256(run.source_store.read(run.settings.target))
        root = output.source_root or default_source_root(run.manifests)
        renditions = tuple(map(str, run.settings.renditions))
        asked = digest(run.recorded_settings.settings_hash, target, *renditions)
        # Consent to replace files lasts only while the settings stay. Otherwise it could turn a
        # later slip, back to the same settings, into a rewrite that nobody has asked for.
        lasts = output.last_settings in (None, asked)
        choices = {s: c for s, c in earlier_formats.choices(output).items() if lasts or c == KEEP}
        # Schema 2 kept its metadata policy only in the run files.
        policies = (earlier["settings"]["metadata"] for earlier in run_files.finished_runs(output))
        output = dataclasses.replace(
            output,
            source_root=locations.public(locations.as_folder(root)),
            last_settings=asked,
            metadata=output.metadata or next(policies, None),
            formats=tuple(sorted({*output.formats, run.settings.format} - {"auto"})),
            renditions=tuple(sorted({*output.renditions, *renditions})),
        )
        takedowns = Takedowns.read(output)
        unread = {takedown.source_uri for takedown in takedowns.without_picture()}
        taken_down = list(read_sources(run.source_store, unread))
        takedowns = takedowns.knowing(taken_down)
        given = (REPROTECT, options.reprotect), (KEEP, options.keep_published)
        rules = Rules(
            takedowns.barred,
            run.id,
            now=datetime.datetime.fromtimestamp(run.started, datetime.UTC).isoformat(),
            metadata=run.settings.metadata,
            given_choice=next((choice for choice, is_given in given if is_given), None),
            choices=choices,
            retry_failed=options.retry_failed,
        )
        adopted = Ledger.open(output).adopted
        return cls(run, output, takedowns, rules, target, adopted, taken_down)

    def name_of(self, source_uri: str) -> str:
        """The name that mirrors a source's path. A root that the run was given stands alone."""
        roots = self.output.roots[:1] if self.run.options.source_root else self.output.roots
        return names.apart_from(names.mirrored_name(source_uri, *roots), self.output.kinds)

    def task_for(self, photo: PhotoRow) -> Task:
        """An input row as a task. It has a name unless the row is faulty."""
        # In another process Beam decodes a row into a class of its own, which has no methods.
        photo = photo if isinstance(photo, PhotoRow) else PhotoRow(*photo)
        places = {
            "source": photo.source_location,
            "mask": photo.mask_location,
            "sidecar": photo.sidecar_location,
        }
        source = Source(
            photo.source_uri,
            photo.source_version,
            photo.size,
            mask_uri=photo.mask_uri,
            sidecar_uri=photo.sidecar_uri,
            sidecar_version=photo.sidecar_version,
        )
        listing = Listing(photo.manifest_uri, photo.manifest_row, dict(photo.extra))
        task = Task(source, listing, {role: at for role, at in places.items() if at}, photo.scanned)
        if photo.status:
            return task._replace(failure=Failure(photo.status, photo.error_kind or "", photo.error))
        try:
            timeout = self.run.options.decode_timeout
            settings = _recorded(
                self.run.recorded_settings, photo.preset, self.target_sha256, timeout
            )
        except SettingsError as error:
            return task.failed("bad_preset", str(error))
        if photo.output_name and (fault := names.fault_of(photo.output_name, self.output.kinds)):
            message = f"the output_name {photo.output_name!r} {fault}"
            return task._replace(settings=settings).failed("bad_output_name", message)
        name = photo.output_name or self.name_of(photo.source_uri)
        task = task._replace(name=name, is_named=bool(photo.output_name), settings=settings)
        task = task._replace(renditions=tuple(map(str, self.run.settings.renditions)))
        if any(self._is_written_to(uri) for uri in (photo.source_uri, photo.mask_uri) if uri):
            return task.failed("inside_output", "the source or its mask lies where this run writes")
        return task

    def _is_written_to(self, uri: str) -> bool:
        """An output may be the archive itself, with originals in an `images/` that is not used."""
        output = self.output
        if not (path := output.path_of(uri)):
            return False
        unused = locations.relative_to(uri, locations.join(output.url, names.IMAGES)) is not None
        return output.uri(path) == uri or not unused


@functools.lru_cache(64)
def _recorded(
    settings: Settings, preset: str | None, target: str | None, timeout: float
) -> RecordedSettings:
    limits = f"{settings.max_bytes} bytes, {settings.max_pixels} pixels, {timeout:g} s"
    return changes.recorded(settings.with_preset(preset), target, limits)
