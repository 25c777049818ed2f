"""Checks a record's values, and makes its row."""

from __future__ import annotations

import re

from dctshield.errors import PhotoError
from dctshield.presets import PRESETS
from dctshield_transforms import locations
from dctshield_transforms.manifests import inventories, kinds
from dctshield_transforms.manifests.cells import IMAGE_BYTES_ADVICE, is_file_content, storable
from dctshield_transforms.manifests.input import Input
from dctshield_transforms.manifests.lines import ENCODING_ADVICE, UNDECODED
from dctshield_transforms.manifests.row import PhotoRow
from dctshield_transforms.manifests.scan import skipped
from dctshield_transforms.manifests.spellings import as_stored, from_file_url
from dctshield_transforms.manifests.text_row import OPTIONAL_COLUMNS, TextRow, column_key

#: Each column that holds a location, and the fields for its public and its whole form.
_LOCATIONS = (
    ("uri", "source_uri", "signed_source"),
    ("mask_uri", "mask_uri", "signed_mask"),
    ("sidecar_uri", "sidecar_uri", "signed_sidecar"),
)
#: No location is longer, a signed URL included.
_MAX_VALUE_CHARS = 16_384


class RowMaker:
    """Makes exactly one row of each record of the manifest at `uri`."""

    def __init__(self, source: Input, uri: str) -> None:
        self._source = source
        self._manifest = storable(locations.public(uri))
        self._folder = locations.parent(uri)
        self._origin = locations.split(uri)[:2]
        self._roles = {column_key(name): name for name in OPTIONAL_COLUMNS}
        self._roles[column_key(source.uri_column)] = "uri"

    def __call__(self, number: int, record: TextRow) -> PhotoRow:
        record = inventories.located(record, self._source.uri_column)
        row = self._row(number, record)
        if row.status or not record.listed:
            return row
        # A listing names whatever the bucket holds, so it is judged as a scan is.
        path = locations.split(row.source_uri)[2]
        kind = "old_version" if record.old_version else kinds.skip_kind(path)
        row = row._replace(scanned=True)
        return skipped(row, kind) if kind else row

    def _row(self, number: int, record: TextRow) -> PhotoRow:
        special: dict[str, str] = {}
        extra = {}
        problem = record.problem
        for name, value in record.fields.items():
            if UNDECODED.search(name + value):
                problem = f"{storable(name)} is not valid text; {ENCODING_ADVICE}"
            if (role := self._roles.get(column_key(name))) is None:
                extra[name] = value
            elif is_file_content(value):
                problem = f"{name} {IMAGE_BYTES_ADVICE}"
            elif len(value) > _MAX_VALUE_CHARS:
                problem = f"{name} is over the limit of {_MAX_VALUE_CHARS:,} characters"
            elif special.setdefault(role, _trimmed(value)) != _trimmed(value):
                problem = f"{name} stands twice, with different values"
        found: dict[str, str | None] = {"source_uri": None}
        try:
            for role, uri, signed in _LOCATIONS:
                if special.get(role):
                    found[uri], found[signed] = self._locate(special[role])
            if problem or not found["source_uri"]:
                raise PhotoError("bad_row", problem or f"{self._source.uri_column} is empty")
            for location in filter(None, (found.get(uri) for _, uri, _ in _LOCATIONS)):
                self._check_allowed(location)
            found["preset"] = _preset(special.get("preset"))
        except PhotoError as error:
            message = locations.redact(f"{self._manifest}, {record.place}: {error}")
            found |= {"status": "failed", "error_kind": error.kind, "error": message}
        found["output_name"] = special.get("output_name")
        return PhotoRow(self._manifest, number, extra=extra, **found)

    def _locate(self, text: str) -> tuple[str, str | None]:
        """The public location, and the whole one if that holds a secret."""
        text = from_file_url(text)
        if "\0" in text:
            raise PhotoError("bad_row", f"{text} holds a NUL, which no name can")
        if re.match(r"[A-Za-z]:[\\/]|\\\\", text):
            raise PhotoError(
                "bad_row", f"{text} is a Windows path; give one relative to the manifest"
            )
        if "/" not in text:
            text = text.replace("\\", "/")
        try:
            location = locations.resolve(text, self._folder)
        except ValueError as error:
            raise PhotoError("bad_row", str(error)) from None
        if self._origin[0] == locations.scheme_of(location) == locations.LOCAL:
            location = as_stored(location)
        uri = storable(locations.public(location))
        return uri, None if uri == storable(location) else location

    def _check_allowed(self, location: str) -> None:
        origin = self._origin[0]
        if origin == locations.LOCAL:
            return
        scheme, host, _ = locations.split(location)
        if (
            (scheme in locations.BUCKETS and origin not in locations.WEB)
            or (scheme, host) == (origin, self._origin[1].rpartition("@")[2])
            or scheme in self._source.allow_schemes
        ):
            return
        raise PhotoError(
            "not_allowed",
            f"a remote manifest may name {location} only with --allow-scheme {scheme}",
        )


def _trimmed(value: str) -> str:
    """Without the spaces and quotes that copying a path leaves around it."""
    value = value.strip().strip("\u200b\u202a\u202c\ufeff")
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] == '"' else value


def _preset(name: str | None) -> str | None:
    if name and name.lower() not in PRESETS:
        raise PhotoError("bad_row", f"preset must be one of {', '.join(PRESETS)}, not {name!r}")
    return name.lower() if name else None
