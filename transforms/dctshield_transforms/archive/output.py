"""The output folder: where each file lives, and what the folder remembers about itself."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from dctshield_transforms import locations
from dctshield_transforms.archive.rows import SCHEMA_VERSION, check_version
from dctshield_transforms.storage import StorageError, Store

_DESCRIPTION = "dctshield.json"

IMAGES = "images"
WEAK = "weak"


@dataclasses.dataclass(frozen=True)
class Output:
    """An output folder. Paths are relative to it, and `images/` may stand for another bucket."""

    url: str
    store: Store
    #: None until a run has recorded it.
    source_root: str | None = None
    images_output: str | None = None

    @classmethod
    def open(cls, url: str, store: Store | None = None) -> Output:
        """The output at `url` as earlier runs left it; it need not exist."""
        blank = cls(locations.as_folder(url), store or Store())
        recorded = blank.read_json(_DESCRIPTION) or {}
        return dataclasses.replace(
            blank,
            source_root=recorded.get("source_root"),
            images_output=recorded.get("images_output"),
        )

    def record(self) -> None:
        """Store the source root and the place of the images for later runs and commands."""
        places = {"source_root": self.source_root, "images_output": self.images_output}
        self.write_json(_DESCRIPTION, places)

    def uri(self, path: str) -> str:
        top, slash, rest = path.partition("/")
        if top == IMAGES and self.images_output:
            return f"{self.images_output}{slash}{rest}"
        return locations.join(self.url, path)

    def path_of(self, uri: str) -> str | None:
        """The path of a location inside `images/` or `weak/`, else None."""
        for top in (IMAGES, WEAK):
            if (inside := locations.relative_to(uri, self.uri(top))) is not None:
                return f"{top}/{inside}"
        return None

    def names_in(self, folder: str) -> list[str]:
        """What a small folder holds, sorted."""
        return sorted(
            locations.name_of(entry.uri) for entry in self.store.children(self.uri(folder))
        )

    def read(self, path: str) -> bytes | None:
        """A file, or None if it is not there."""
        try:
            return self.store.read(self.uri(path))
        except StorageError as error:
            if error.kind != "missing":
                raise
            return None

    def write(self, path: str, data: bytes, content_type: str = "application/octet-stream") -> None:
        self.store.write(self.uri(path), data, content_type, staging=self.uri(".drafts"))

    def delete(self, path: str) -> None:
        self.store.delete(self.uri(path))

    def read_json(self, path: str) -> dict[str, Any] | None:
        data = self.read(path)
        if data is None:
            return None
        values: dict[str, Any] = json.loads(data)
        check_version(values["schema_version"])
        return values

    def write_json(self, path: str, values: dict[str, Any]) -> None:
        text = json.dumps({"schema_version": SCHEMA_VERSION, **values}, indent=1)
        self.write(path, f"{text}\n".encode(), "application/json")
