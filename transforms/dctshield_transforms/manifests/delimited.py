"""CSV and TSV, as spreadsheets and people save them."""

from __future__ import annotations

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dctshield_transforms.manifests.kinds import has_photo_suffix
from dctshield_transforms.manifests.lines import Line
from dctshield_transforms.manifests.text_row import TextRow, check_columns, column_key, photo_column

_DELIMITERS = ",;\t|"
# A header of one column shows no delimiter, and then a comma in a row is part of the name.
_NO_DELIMITER = "\x1f"
# What psql draws below the header of an aligned table, and what it prints after any table.
_RULE = re.compile(r"-{3}[-+]*")
_ROW_COUNT = re.compile(r"\(\d+ rows?\)")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.I)


class Header(NamedTuple):
    """A table's column names, and how its rows are written."""

    first_line: int
    last_line: int
    names: list[str]
    dialect: dict[str, Any]


def find_header(head: list[Line], uri_column: str) -> Header | None:
    """The first line that has the photo's column. Titles may stand above it, but no photos."""
    for index in range(len(head)):
        readings = _readings(head[index:])
        for header in readings:
            if photo_column(header.names, uri_column):
                return header
        if any(has_photo_suffix(name) for header in readings for name in header.names):
            break
    return None


def likeliest_header(head: list[Line]) -> Header:
    """The line to show when none has the photo's column: the first of those that are fullest."""
    readings = (_readings(head[index:])[:1] for index in range(len(head)))
    fallback = Header(head[0][0], head[0][0], [head[0][1].strip()], {})
    return max(
        itertools.chain.from_iterable(readings),
        key=lambda header: sum(map(bool, header.names)),
        default=fallback,
    )


def read_table(lines: Iterable[Line], header: Header, uri_column: str) -> Iterator[TextRow]:
    """The rows below `header`, without empty ones, totals and repeats of the header."""
    check_columns(header.names, uri_column, f"line {header.first_line}")
    names = _distinct(header.names)
    unnamed = {new for new, old in zip(names, header.names, strict=True) if not old}
    body = (line for line in lines if line[0] > header.last_line)
    photos = [column_key(name) for name in header.names].index(
        photo_column(names, uri_column) or ""
    )
    aligned = False
    for number, cells in _rows(body, header):
        place = f"line {number}"
        if isinstance(cells, str):
            yield TextRow(place, {}, cells)
            continue
        stripped = [cell.strip() for cell in cells]
        alone = stripped[0] if len(cells) == 1 else ""
        if number == header.last_line + 1 and _RULE.fullmatch(alone):
            aligned = True
            continue
        if not any(stripped) or stripped == header.names or _ROW_COUNT.fullmatch(alone):
            continue
        label = next(filter(None, stripped))
        if (
            len(names) > 1
            and _TOTAL.fullmatch(label)
            and "".join(stripped[photos:][:1]) in ("", label)
        ):
            continue
        values = itertools.chain(stripped if aligned else cells, itertools.repeat(""))
        pairs = zip(names, values, strict=False)
        fields = {name: value for name, value in pairs if value or name not in unnamed}
        problem = None
        if any(stripped[len(names) :]):
            problem = (
                f"{len(cells)} values for the {len(names)} columns {', '.join(names)}; "
                f"put quotes around a value that holds {header.dialect['delimiter']!r}"
            )
        yield TextRow(place, fields, problem)


def _readings(lines: list[Line]) -> list[Header]:
    """The first of `lines` as a header under each delimiter, those with most columns first."""
    first, text = lines[0]
    readings = []
    for delimiter in _DELIMITERS:
        reader = csv.reader((line for _, line in lines), delimiter=delimiter, skipinitialspace=True)
        try:
            names = [name.strip() for name in next(reader)]
        except csv.Error:
            continue
        dialect = {
            "delimiter": delimiter if len(names) > 1 else _NO_DELIMITER,
            # Where the header has a space after its delimiter, such spaces are layout.
            "skipinitialspace": bool(re.search(f"{re.escape(delimiter)} ", text)),
        }
        readings.append(Header(first, first + reader.line_num - 1, names, dialect))
    return sorted(readings, key=lambda header: -len(header.names))


def _rows(lines: Iterator[Line], header: Header) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's line and cells, or its fault. A stray quote swallows none of the later rows."""
    taken: list[Line] = []
    again: collections.deque[Line] = collections.deque()

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            taken.append(line)
            yield line[1]

    while True:
        try:
            for cells in csv.reader(feed(), strict=True, **header.dialect):
                yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error as error:
            (number, text), *swallowed = taken
            again.extendleft(reversed(swallowed))
            taken.clear()
            # Writers that never quote, as most TSV writers, leave quotes in values as they are.
            cells = text.rstrip("\r\n").split(header.dialect["delimiter"])
            fits = len(cells) == len(header.names)
            yield number, cells if fits else f"its quotes do not pair up ({error})"


def _distinct(names: list[str]) -> list[str]:
    """Unnamed and repeated columns are told apart by their position."""
    distinct: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        while not name or name in distinct:
            name = f"{name or 'column'} {position}"
        distinct[name] = None
    return list(distinct)
