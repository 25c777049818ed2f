"""The output folder: where each file lives, and what the folder remembers about itself."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

from dctshield_transforms import locations
from dctshield_transforms.archive import names
from dctshield_transforms.archive.faults import RunError
from dctshield_transforms.archive.rows import SCHEMA_VERSION, ResultRow, check_version
from dctshield_transforms.storage import Entry, Store

DESCRIPTION = "dctshield.json"

IMAGES = "images"
WEAK = "weak"

_REMEMBERED = ("source_root", "earlier_roots", "images_output", "earlier_images", "choices")


def stored_path(name: str, status: str, output_path: str) -> str:
    """The path of a photo's file, as `Output.uri` takes it."""
    folder = WEAK if status == "weak" else IMAGES
    return f"{folder}/{names.path_of(name, names.format_of(output_path))}"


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
    #: For each change of settings that the user has accepted, `keep` or `reprotect`.
    choices: Mapping[str, str] = dataclasses.field(default_factory=dict)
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
            schema_version=SCHEMA_VERSION,
        )

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.source_root or "/", *self.earlier_roots)

    @property
    def old_image_folders(self) -> tuple[str, ...]:
        """Where the published files lay before. These may still be served, so they are kept up."""
        return _others(self.uri(IMAGES), locations.join(self.url, IMAGES), *self.earlier_images)

    def uri(self, path: str) -> str:
        top, slash, rest = path.partition("/")
        if top == IMAGES and self.images_output:
            return f"{self.images_output}{slash}{rest}"
        return locations.join(self.url, path)

    def relative(self, path: str) -> str:
        """A path from the location that the user gave for it: the output, or `images_output`."""
        return path.removeprefix(f"{IMAGES}/") if self.images_output else path

    def path_of_row(self, row: ResultRow) -> str:
        """The path of a row's file, wherever the images lay when the row was written."""
        return stored_path(row.name or "", row.status, row.output_path or "")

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
        return self.store.write(self.uri(path), data, kind, staging=self.uri(".drafts"))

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


def _others(one: str | None, *places: str | None) -> tuple[str, ...]:
    return tuple(place for place in dict.fromkeys(places) if place and place != one)
