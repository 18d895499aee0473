"""Prompts saved from a spreadsheet: finding the separator and the header, and then the rows."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from specbook.prompts.fields import by_name, is_prompt_name, plain_name

ONE_COLUMN = "\0"
"""A separator that no file holds, which leaves each row whole."""
SEPARATORS = (ONE_COLUMN, ",", ";", "\t", "|")
TITLE_ROWS = 20
"""How far down a header is looked for."""


class Row(NamedTuple):
    line: int
    cells: list[str]
    separator: str

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


def table_rows(text: str, column: str | None, is_tsv: bool) -> dict[str, Any]:
    """Each row as a record, under the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    text = re.sub(r'\A"?sep=.*', "", text)  # Excel's note of the separator.
    if column and column.isdecimal():
        return _numbered_rows(text, "\t" if is_tsv else ",")
    header = _header(text, column)
    # Only in a table that was typed as "id, prompt" is such a space no part of the cell.
    is_spaced = any(cell.startswith(" ") for cell in header.cells)
    names = [plain_name(cell.strip(' "')) for cell in header.cells]
    records = {}
    for row in _rows(text, header.separator, is_spaced):
        is_header = list(map(plain_name, row.cells)) == names  # Joined files repeat it.
        if row.line <= header.line or is_header:
            continue
        if any(cell.strip() for cell in row.cells[len(names) :]):
            raise ValueError(
                f"line {row.line} has {len(row.cells)} cells under {len(names)} names: put "
                f"quotation marks around a cell that has {header.separator!r} in it"
            )
        cells = row.cells + [""] * len(names)
        records[f"line {row.line}"] = by_name(zip(names, cells, strict=False))
    return records


def _rows(text: str, separator: str, is_spaced: bool = False) -> Iterator[Row]:
    """The rows that are not blank."""
    file = io.StringIO(text)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=is_spaced, strict=True)
    line = 1
    try:
        for cells in reader:
            row = Row(line, cells, separator)
            if row.filled:
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} is not a row ({error}): check its quotation marks") from None


def _top(text: str, separator: str) -> list[Row]:
    """The first rows, for as far as they can be read with this `separator`."""
    rows = []
    with contextlib.suppress(ValueError):
        for row in islice(_rows(text, separator), TITLE_ROWS):
            rows.append(row)
    return rows


def _header(text: str, column: str | None) -> Row:
    """The first row that names the prompts' column. Only a title may stand above it."""
    rows = [row for separator in SEPARATORS for row in _top(text, separator)]
    headers = [row for row in rows if _names_the_prompts(row, column)]
    if not headers:
        widest = max((row.cells for row in rows), key=len, default=[])
        raise ValueError(
            f"it has no column called {column or 'prompt'!r}. Name one with --column, from "
            f"{widest!s:.200}, or give its number if there is no header"
        )
    header = min(headers, key=lambda row: (row.filled == 1, row.line, -len(row.cells)))
    above = [row for row in rows if row.separator == header.separator and row.line < header.line]
    if above and not _is_title(above, header):
        raise ValueError(
            f"line {header.line} could be a header or a prompt. If it is the header, delete the "
            "lines above it. If not, put it in quotation marks, or give --column as a number"
        )
    return header


def _names_the_prompts(row: Row, column: str | None) -> bool:
    names = [plain_name(cell.strip(' "')) for cell in row.cells]
    return plain_name(column) in names if column else any(map(is_prompt_name, names))


def _is_title(rows: list[Row], header: Row) -> bool:
    """A spreadsheet pads a title to the table's width, and a typist leaves a line under it."""
    is_padded = len(rows[-1].cells) == len(header.cells)
    is_set_apart = rows[-1].line < header.line - 1
    return (is_padded or is_set_apart) and all(row.filled < header.filled for row in rows)


def _numbered_rows(text: str, usual: str) -> dict[str, Any]:
    """A table with no header. Its separator is the one that gives every row the same width."""
    fitting = []
    for separator in SEPARATORS:
        widths = {len(row.cells) for row in _top(text, separator)}
        if len(widths) == 1 and widths != {1}:
            fitting.append(separator)
    if len(fitting) > 1 and usual != "\t":
        raise ValueError(f"any of {fitting} could separate its cells: add a header")
    rows = list(_rows(text, fitting[0] if len(fitting) == 1 else usual))
    records = {}
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            raise ValueError(
                f"lines {rows[0].line} and {row.line} differ in their number of cells: put "
                f"quotation marks around a cell that has {row.separator!r} in it"
            )
        records[f"line {row.line}"] = {str(n): cell for n, cell in enumerate(row.cells, start=1)}
    return records
