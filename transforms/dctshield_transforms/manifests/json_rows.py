"""JSON Lines and JSON arrays. Numbers keep their spelling, and nested values stay JSON."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from dctshield_transforms.manifests.input import InputError
from dctshield_transforms.manifests.lines import Line, without_fence
from dctshield_transforms.manifests.text_row import HEAD_LINES, TextRow, check_columns, photo_column

#: An array is held in memory whole.
MAX_ARRAY_CHARS = 2**26


def read_json_lines(lines: Iterable[Line], uri_column: str) -> Iterator[TextRow]:
    """One object a line."""
    return _checked((_line(number, line) for number, line in lines if line.strip()), uri_column)


def read_array(file: TextIO, uri_column: str) -> Iterator[TextRow]:
    """One array of objects, or of locations."""
    text = file.read(MAX_ARRAY_CHARS + 1).removeprefix("\ufeff")
    if len(text) > MAX_ARRAY_CHARS:
        raise InputError(
            f"a JSON array, is over the limit of {MAX_ARRAY_CHARS:,} characters; "
            "JSON Lines has none: jq -c '.[]'"
        )
    text = "".join(line for _, line in without_fence(enumerate(io.StringIO(text))))
    try:
        items = zip(_spelt(text), json.loads(text), strict=True)
    except (ValueError, RecursionError) as error:
        raise InputError(f"a JSON array, is not valid: {error}") from None
    records = (
        _record(f"row {number}", {uri_column: typed} if isinstance(typed, str) else spelt, typed)
        for number, (spelt, typed) in enumerate(items, 1)
    )
    return _checked(records, uri_column)


def _checked(records: Iterator[TextRow], uri_column: str) -> Iterator[TextRow]:
    head = list(itertools.islice(records, HEAD_LINES))
    names = dict.fromkeys(name for record in head for name in record.fields)
    if head and not names:
        cause = head[0].problem or "no fields"
        raise InputError(
            f"{head[0].place}: {cause}; give an array of objects, or one whole object on each line"
        )
    if head and not photo_column(names, uri_column):
        check_columns(names, uri_column, head[0].place)
    yield from head
    yield from records


def _line(number: int, line: str) -> TextRow:
    try:
        return _record(f"line {number}", _spelt(line), json.loads(line))
    except (ValueError, RecursionError) as error:
        return TextRow(f"line {number}", {}, f"not valid JSON ({getattr(error, 'msg', error)})")


def _spelt(text: str) -> Any:
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=str)


def _record(place: str, spelt: Any, typed: Any) -> TextRow:
    """From one value as `_spelt` reads it, and as `json.loads` does. Nulls are left out."""
    if not isinstance(spelt, dict):
        return TextRow(place, {}, "not a JSON object")
    fields = {
        name: value if isinstance(value, str) else json.dumps(typed[name], ensure_ascii=False)
        for name, value in spelt.items()
        if value is not None
    }
    return TextRow(place, fields)
