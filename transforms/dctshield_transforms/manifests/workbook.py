"""Spreadsheet workbooks, as the lines of a CSV file."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from dctshield_transforms.manifests import delimited
from dctshield_transforms.manifests.cells import as_text
from dctshield_transforms.manifests.input import InputError
from dctshield_transforms.manifests.lines import Line
from dctshield_transforms.manifests.text_row import HEAD_LINES


def read_sheet(file: BinaryIO, uri_column: str) -> Iterator[Line]:
    """The one visible sheet that has the photo's column, else the first that has any cell."""
    try:
        book = CalamineWorkbook.from_filelike(file)
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        loaded = (book.get_sheet_by_name(name, load_merged_cells=False) for name in shown)
        sheets = {sheet.name: sheet for sheet in loaded if sheet.height}
    except CalamineError as error:
        raise InputError(f"not a sound workbook ({error}); save the sheet as CSV") from None
    tables = [
        name
        for name, sheet in sheets.items()
        if delimited.find_header(list(itertools.islice(_lines(sheet), HEAD_LINES)), uri_column)
    ]
    if len(tables) > 1:
        raise InputError(
            f"sheets {', '.join(map(repr, tables))}: each lists photos; hide or remove all but one"
        )
    for name in (tables or list(sheets))[:1]:
        yield from _lines(sheets[name])


def _lines(sheet: Any) -> Iterator[Line]:
    """Each row that has a value, under its number in the sheet."""
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if any(cell != "" for cell in cells):
            csv.writer(line := io.StringIO()).writerow(map(_shown, cells))
            yield number, line.getvalue()


def _shown(cell: Any) -> str:
    """A workbook stores whole numbers as floats."""
    return as_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
