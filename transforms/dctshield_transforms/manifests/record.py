"""What every manifest format yields, and how column names are matched."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from dctshield_transforms import locations
from dctshield_transforms.manifests.input import InputError

#: How many lines at the top of a text manifest are searched for its columns.
HEAD_LINES = 100
#: The columns that have a meaning, besides the photo's own.
OPTIONAL_COLUMNS = ("mask_uri", "preset", "output_name")


class Record(NamedTuple):
    """One row, as text, before its values are checked."""

    #: Where a person finds it: `line 7` or `row 7`.
    place: str
    fields: dict[str, str]
    #: Why the row cannot be read, if so.
    problem: str | None = None


def column_key(name: str) -> str:
    """The same for `mask_uri`, ` Mask URI ` and `maskUri`."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", name).casefold()


def check_columns(names: Iterable[str], uri_column: str, place: str) -> None:
    """Refuse columns among which the photo's is absent, or a special one stands twice."""
    names = list(names)
    keys = [column_key(name) for name in names]
    found = locations.redact(", ".join(repr(name[:60]) for name in names[:30]))
    if column_key(uri_column) not in keys:
        raise InputError(
            f"{place}: no column is called {uri_column!r}; the columns found are {found}. "
            "Rename one, or name it with --uri-column"
        )
    for special in (uri_column, *OPTIONAL_COLUMNS):
        if keys.count(column_key(special)) > 1:
            raise InputError(f"{place}: several columns mean {special!r}; found {found}")
