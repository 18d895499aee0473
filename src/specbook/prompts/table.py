"""Prompts saved from a spreadsheet: finding the separator and the header, and then the rows."""

import contextlib
import csv
import io
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from specbook.prompts.shapes import PROMPT_LIKE, SHAPES, Record

SEPARATORS = ",;\t|"
TITLE_ROWS = 20
"""How far down a header is looked for."""


class Header(NamedTuple):
    """A row that could name the columns. Of several, the likeliest compares as the greatest."""

    width: int
    is_plain: bool
    above: int  # Minus its line, so that the first wins.
    fits_the_rows: bool
    separator: str
    names: list[str]


def table_records(
    path: Path, text: str, column: str | None, must_be: bool
) -> dict[int, Record] | None:
    """Each row under its line. None for a file that need not be a table, and does not look it."""
    if column and column.isdecimal():  # A position, for a table with no header.
        separator = max(SEPARATORS, key=lambda each: _evenness(_top(text, each)))
        rows = _rows(path, text, separator)
        return {line: {str(n): cell for n, cell in enumerate(cells, 1)} for line, cells in rows}
    header = max(_headers(text, column), default=None)
    if header and (must_be or _stands_out(header, text)):
        return dict(_records(path, text, header))
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    if must_be or (len(lines) > 1 and all("\t" in line for line in lines)):
        first = max(
            (cells for each in SEPARATORS for _, cells in _top(text, each)), key=len, default=[]
        )
        raise ValueError(
            f"{path} has no column called {column or 'prompt'!r}. Name one with --column, from "
            f"{first!s:.200}, or give its number if the table has no header"
        )
    return None


def quoted_cells(text: str) -> dict[int, str] | None:
    """One column with no header, if it has a cell that only a spreadsheet would quote that way."""
    try:
        rows = dict(_parsed(text, "\0"))
    except csv.Error:
        return None
    lines = text.split("\n")
    is_quoted = any(
        lines[line - 1].lstrip().startswith('"') and ('"' in cell or "\n" in cell)
        for line, (cell,) in rows.items()
    )
    return {line: cell for line, (cell,) in rows.items()} if is_quoted else None


def _parsed(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, without its empty last cells, and the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line} is not a row of a table: {error}") from error


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    try:
        yield from _parsed(text, separator)
    except csv.Error as error:
        raise ValueError(f"{path}, {error}. Check its quotation marks") from error


def _top(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows, for as far as they can be read with this `separator`."""
    rows = []
    with contextlib.suppress(csv.Error):
        for row in islice(_parsed(text, separator), TITLE_ROWS):
            rows.append(row)
    return rows


def _evenness(rows: list[tuple[int, list[str]]]) -> tuple[int, int, int]:
    """How well a separator splits the rows: all of them, into many cells, and evenly."""
    widths = [len(cells) for _, cells in rows] or [0]
    return min(widths), -max(widths), len(rows)


def _headers(text: str, column: str | None) -> Iterator[Header]:
    for separator in SEPARATORS:
        top = _top(text, separator)
        for number, (line, cells) in enumerate(top):
            names = [cell.lower() for cell in cells]
            known = {column} if column else {*SHAPES, "text"}
            is_named = not known.isdisjoint(names)
            if is_named or (not column and any(map(PROMPT_LIKE.fullmatch, names))):
                below = [len(row) for _, row in top[number + 1 :]]
                fits = bool(below) and max(below) <= len(names)
                yield Header(
                    len(names), is_named and len(names) == 1, -line, fits, separator, names
                )


def _stands_out(header: Header, text: str) -> bool:
    """In a text file, a prompt such as "Question, please" must not pass for a header."""
    rows = _top(text, header.separator)
    if header.width == 1:
        return header.is_plain and rows[0][0] == -header.above and len(rows) > 1
    below = [len(cells) for line, cells in rows if line > -header.above]
    return bool(below) and min(below) > 1


def _records(path: Path, text: str, header: Header) -> Iterator[tuple[int, Record]]:
    names = header.names
    if twice := [name for name in names if name in SHAPES and names.count(name) > 1]:
        raise ValueError(f"{path} has two columns called {twice[0]!r}: rename one")
    for line, cells in _rows(path, text, header.separator):
        if line > -header.above and [cell.lower() for cell in cells] != names:  # Joined files.
            if len(cells) > len(names):
                raise ValueError(
                    f"{path}, line {line} has {len(cells)} cells under {len(names)} names: put "
                    f"quotation marks around a cell that has {header.separator!r} in it"
                )
            yield line, dict(zip_longest(names, cells, fillvalue=""))
