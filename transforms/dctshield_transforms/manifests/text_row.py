"""What every manifest format yields, and how column names are matched."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from dctshield_transforms import locations
from dctshield_transforms.manifests.input import URI, InputError

#: How many lines at the top of a text manifest are searched for its columns.
HEAD_LINES = 100
#: The columns that have a meaning, besides the photo's own.
OPTIONAL_COLUMNS = ("mask_uri", "sidecar_uri", "preset", "output_name")
#: What inventories call an object's key, beside a column `bucket`, and the scheme that each means.
KEY_COLUMNS = {"key": "s3", "name": "gs"}


class TextRow(NamedTuple):
    """One row, as text, before its values are checked."""

    #: Where a person finds it: `line 7` or `row 7`.
    place: str
    fields: dict[str, str]
    #: Why the row cannot be read, if so.
    problem: str | None = None
    #: Whether a tool listed this object, and no person chose it.
    listed: bool = False
    old_version: bool = False


@functools.lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """The same for `mask_uri`, ` Mask URI ` and `maskUri`."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", name).casefold()


def photo_column(names: Iterable[str], uri_column: str) -> str | None:
    """The `column_key` of the column that names each photo, if it is among `names`."""
    keys, wanted = set(map(column_key, names)), [column_key(uri_column)]
    if uri_column == URI and "bucket" in keys:
        wanted += KEY_COLUMNS
    return next((key for key in wanted if key in keys), None)


def check_columns(names: Iterable[str], uri_column: str, place: str) -> None:
    """Refuse columns among which the photo's is absent, or a special one stands twice."""
    names = list(names)
    keys = [column_key(name) for name in names]
    found = locations.redact(", ".join(repr(name[:60]) for name in names[:30]))
    if not photo_column(names, uri_column):
        raise InputError(
            f"{place}: no column is called {uri_column!r}; the columns found are {found}. "
            "Rename one, or name it with --uri-column"
        )
    for special in (uri_column, *OPTIONAL_COLUMNS):
        if keys.count(column_key(special)) > 1:
            raise InputError(f"{place}: several columns mean {special!r}; found {found}")
