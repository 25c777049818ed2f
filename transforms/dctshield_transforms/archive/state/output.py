"""The output folder: where each file lives, and what the folder remembers about itself."""

from __future__ import annotations

import dataclasses
import functools
import json
from typing import Any

import pyarrow as pa

from dctshield.renditions import Rendition
from dctshield_transforms import locations
from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.names import IMAGES, WEAK
from dctshield_transforms.archive.model.records import Record
from dctshield_transforms.archive.model.rows import (
    MAIN,
    SCHEMA_VERSION,
    ResultRow,
    check_version,
    from_parquet,
)
from dctshield_transforms.archive.model.run import Run
from dctshield_transforms.runtime.faults import RunError, fatal
from dctshield_transforms.storage import Entry, Store

DESCRIPTION = "dctshield.json"
#: The list of public paths that the run or `prune` of this id has replaced or removed.
PURGE_LIST = "purge/{}.txt"

_REMEMBERED = (
    *("source_root", "earlier_roots", "images_output", "earlier_images"),
    *("choices", "last_settings", "metadata", "formats", "renditions", "cache_control"),
)


@dataclasses.dataclass(frozen=True)
class Output:
    """An output folder. Paths are relative to it, and `images/` may stand for another bucket."""

    url: str
    store: Store
    #: None until a run has recorded it.
    source_root: str | None = None
    #: The source roots that a later one has replaced, newest first.
    earlier_roots: tuple[str, ...] = ()
    images_output: str | None = None
    earlier_images: tuple[str, ...] = ()
    #: Each accepted change as a `setting`, what it `was` and is `now`, and the user's `choice`.
    #: Schema 2 has a mapping here, which `earlier_formats.choices` reads.
    choices: Any = ()
    #: A hash of the latest run's settings, and that run's metadata policy.
    last_settings: str | None = None
    metadata: str | None = None
    #: The formats that runs may have written. A site may keep files of others beside ours.
    formats: tuple[str, ...] = ("jpeg", "png")
    #: Every rendition that a run has asked for. No photo's name may lie in their folders.
    renditions: tuple[str, ...] = ()
    cache_control: str | None = None
    schema_version: int = SCHEMA_VERSION

    @classmethod
    def open(cls, url: str, store: Store | None = None) -> Output:
        """The output at `url` as earlier runs left it; it need not exist."""
        blank = cls(locations.as_folder(url), store or Store())
        recorded = blank.read_json(DESCRIPTION) or {}
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in recorded.items()
            if key in (*_REMEMBERED, "schema_version")
        }
        return dataclasses.replace(blank, **values)

    def record(self) -> None:
        """Store what later runs and commands must know."""
        self.write_json(DESCRIPTION, {key: getattr(self, key) for key in _REMEMBERED})

    def moved(self, source_root: str | None, images_output: str | None) -> Output:
        """This output with the places that are given, and a memory of those that they replace."""
        root, images = source_root or self.source_root, images_output or self.images_output
        return dataclasses.replace(
            self,
            source_root=root,
            earlier_roots=_others(root, self.source_root, *self.earlier_roots),
            images_output=images,
            earlier_images=_others(images, self.images_output, *self.earlier_images),
        )

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.source_root or "/", *self.earlier_roots)

    @functools.cached_property
    def old_image_folders(self) -> tuple[str, ...]:
        """Where the published files lay before. These may still be served, so they are kept up."""
        return _others(self.uri(IMAGES), locations.join(self.url, IMAGES), *self.earlier_images)

    @property
    def drafts(self) -> str:
        """Where a local file is written before it gets its name, so that no half is public."""
        return self.uri(".drafts")

    def uri(self, path: str) -> str:
        top, slash, rest = path.partition("/")
        if top == IMAGES and self.images_output:
            return f"{self.images_output}{slash}{rest}"
        return locations.join(self.url, path)

    def uris(self, path: str) -> list[str]:
        """Every place at which a photo's file may lie: its own, and then the old image folders."""
        top, slash, inside = path.partition("/")
        old = self.old_image_folders if top == IMAGES else ()
        return [self.uri(path), *(f"{folder}{slash}{inside}" for folder in old)]

    def located(self, record: Record) -> Record:
        """A record with the locations of its files as they are today."""
        files = []
        for path, file in record.paths.items():
            relative = path.removeprefix(f"{IMAGES}/") if self.images_output else path
            place = self.uri(path), relative
            moved = place != (file.output_uri, file.output_path)
            files.append(
                file._replace(output_uri=place[0], output_path=relative) if moved else file
            )
        return record if tuple(files) == record.files else record._replace(files=tuple(files))

    def path_of_row(self, row: ResultRow, rendition: str = MAIN) -> str:
        """The path of one of a row's files, wherever the images lay when the row was written."""
        return next(iter(Record.from_row(row).part(rendition).paths))

    @functools.cached_property
    def kinds(self) -> dict[str, set[str]]:
        """The formats that runs may have written, for main files ("") and in each `_SIDE/`."""
        kinds = {"": set(self.formats)}
        for side, kind in map(Rendition.parse, self.renditions):
            formats = self.formats if kind == "auto" else [kind]
            kinds.setdefault(names.folder_of(side), set()).update(formats)
        return kinds

    def paths_under(self, name: str) -> set[str]:
        """Every path at which a name can have a file."""
        inside = [f + names.path_of(name, k) for f, kinds in self.kinds.items() for k in kinds]
        return {f"{top}/{path}" for top in (IMAGES, WEAK) for path in inside}

    def name_at(self, path: str) -> tuple[str, bool]:
        """The name that a path belongs to, and whether a run may have written a file there."""
        inside = path.partition("/")[2]
        folder = names.folder_among(inside, self.kinds)
        name, kind = names.name_of(inside := inside.removeprefix(folder)), names.format_of(inside)
        return name, kind in self.kinds[folder] and inside == names.path_of(name, kind)

    def path_of(self, uri: str) -> str | None:
        """The path of a location inside `images/`, `weak/` or an old image folder, else None."""
        for folder, top in self._photo_folders:
            if (inside := locations.relative_to(uri, folder)) is not None:
                return f"{top}/{inside}"
        return None

    @functools.cached_property
    def _photo_folders(self) -> list[tuple[str, str]]:
        """Each with the folder that it stands for, the longest first: one may lie in another."""
        public = (self.uri(IMAGES), *self.old_image_folders)
        return sorted([(self.uri(WEAK), WEAK), *((f, IMAGES) for f in public)], reverse=True)

    def names_in(self, folder: str) -> list[str]:
        """What a small folder holds, sorted."""
        return sorted(
            locations.name_of(entry.uri) for entry in self.store.children(self.uri(folder))
        )

    def read(self, path: str) -> bytes | None:
        """A file, or None if it is not there."""
        return self.store.read_if_there(self.uri(path))

    def write(self, path: str, data: bytes, kind: str = "application/octet-stream") -> Entry | None:
        return self.store.write(self.uri(path), data, kind, staging=self.drafts)

    def delete(self, path: str) -> None:
        self.store.delete(self.uri(path))

    def read_json(self, path: str) -> dict[str, Any] | None:
        data = self.read(path)
        if data is None:
            return None
        try:
            values: dict[str, Any] = json.loads(data)
            check_version(values["schema_version"])
        except (ValueError, LookupError, TypeError):
            raise self.damaged(path) from None
        return values

    def read_table(self, path: str) -> list[ResultRow] | None:
        """The rows of a Parquet file, or None if it is not there."""
        data = self.read(path)
        try:
            return None if data is None else list(from_parquet(data))
        except (pa.ArrowException, OSError, LookupError):
            raise self.damaged(path) from None

    def write_json(self, path: str, values: dict[str, Any]) -> None:
        # Only the files that people read are laid out, since that is far slower.
        indent = None if path.startswith(("state/", "pictures/")) else 1
        text = json.dumps({**values, "schema_version": SCHEMA_VERSION}, indent=indent)
        self.write(path, f"{text}\n".encode(), "application/json")

    def damaged(self, path: str) -> RunError:
        """The error for a file of the output's own that cannot be parsed."""
        costs = {
            "takedowns": ", and repeat its takedown",
            DESCRIPTION: ", and give --source-root and any --images-output again",
        }
        cost = costs.get(path.partition("/")[0], ", and the next run makes up for it")
        return RunError(f"{self.uri(path)} is damaged; restore it, or delete it{cost}")


def open_output(run: Run) -> Output:
    """The run's output, with the run's options over what earlier runs recorded."""
    with fatal("cannot read the output"):
        output = Output.open(run.output, run.output_store)
    if run.options.cache_control is not None:
        output = dataclasses.replace(output, cache_control=run.options.cache_control or None)
    return output.moved(run.options.source_root, run.options.images_output)


def _others(one: str | None, *places: str | None) -> tuple[str, ...]:
    return tuple(place for place in dict.fromkeys(places) if place and place != one)
