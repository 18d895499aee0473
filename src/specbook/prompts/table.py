"""Prompts saved from a spreadsheet: finding the separator and the header, and then the rows."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import NamedTuple

from specbook.prompts.shapes import PROMPT_LIKE, SHAPES, Record

SEPARATORS = "\t;,|"
TITLE_ROWS = 20
"""How far down a header is looked for."""
NAME = re.compile(r"([\w.#%()/:-]+( [\w.#%()/:-]+){0,3})?")
"""What a column may be called. Sentences are longer, or have other marks in them."""

Row = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""


class Header(NamedTuple):
    """A row that could name the columns. The fields come in the order that ranks several."""

    heads_columns: bool  # It has several cells, and so has every row below it.
    is_plain: bool  # A lone "prompt", as against a title such as "Support prompts".
    minus_line: int
    fits_the_rows: bool
    width: int
    separator: str
    names: list[str]


def table_records(text: str, column: str | None, declared: str | None) -> dict[int, Record] | None:
    """Each row under its line, or None for plain text. `declared` is its suffix's separator."""
    if column and column.isdecimal():  # A position, for a table with no header.
        even = (each for each in SEPARATORS if _is_even(_top(text, each)))
        rows = _rows(text, "\t" if declared == "\t" else next(even, declared or "\t"))
        return {line: {str(n): cell for n, cell in enumerate(cells, 1)} for line, cells in rows}
    header, must_be = max(_headers(text, column), default=None), bool(declared or column)
    if header and (must_be or _stands_out(header, text)):
        return dict(_records(text, header))
    lines = [line for line in text.split("\n") if line.strip()]
    if must_be or (len(lines) > 1 and all("\t" in line.strip() for line in lines)):
        tops = (cells for each in SEPARATORS for _, cells in _top(text, each))
        raise ValueError(
            f"it has no column called {column or 'prompt'!r}. Name one with --column, from "
            f"{max(tops, key=len, default=[])!s:.200}, or give its number if there is no header"
        )
    return None


def quoted_cells(text: str) -> dict[int, str] | None:
    """One column with no header, if it has doubled quotes, as only a spreadsheet writes them."""
    try:
        cells = {line: cell for line, (cell,) in _rows(text, "\0")}
    except ValueError:
        return None
    lines = text.split("\n")
    quoted = {line: cell for line, cell in cells.items() if lines[line - 1].lstrip()[0] == '"'}
    if any('"' in cell for cell in quoted.values()):
        return cells
    if broken := [line for line, cell in quoted.items() if "\n" in cell]:
        raise ValueError(
            f"line {broken[0]} opens a quotation that a later line closes. If that is one cell of "
            "a spreadsheet, give --column 1. If each line is a prompt, remove those marks"
        )
    return None


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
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


def _is_even(rows: list[Row]) -> bool:
    widths = {len(cells) for _, cells in rows}
    return len(widths) == 1 and widths != {1}


def _width(cells: list[str]) -> int:
    """Up to the last cell that is filled, since a spreadsheet pads a title with empty ones."""
    return max(number for number, cell in enumerate(cells, start=1) if cell)


def _headers(text: str, column: str | None) -> Iterator[Header]:
    for separator in SEPARATORS:
        top = _top(text, separator)
        for number, (line, cells) in enumerate(top):
            names, width = [cell.lower() for cell in cells], _width(cells)
            is_named = not ({column} if column else {*SHAPES, "text"}).isdisjoint(names)
            # Unless we were told its name, a header has only names, and only titles above it.
            is_likely = (
                not column
                and (is_named or any(map(PROMPT_LIKE.fullmatch, names)))
                and all(map(NAME.fullmatch, names))
                and all(sum(map(bool, above)) < max(width, 2) for _, above in top[:number])
            )
            if is_likely or (column and is_named):
                below = [len(row) for _, row in top[number + 1 :]]
                heads_columns = width > 1 and min(below, default=0) > 1
                is_plain, fits = is_named and width == 1, max(below, default=0) <= len(names)
                rank = heads_columns, is_plain and not heads_columns, -line, fits, width
                yield Header(*rank, separator, names)


def _stands_out(header: Header, text: str) -> bool:
    """In a text file, a prompt such as "Question, please" must not pass for a header."""
    lines = text.split("\n")
    above, (line, *below) = lines[: -header.minus_line - 1], lines[-header.minus_line - 1 :]
    if header.heads_columns and f"{header.separator} " in line:
        raise ValueError(
            f"line {-header.minus_line} could be a header or a prompt. If this is a table, name "
            "its prompts with --column. If not, put that line last"
        )
    is_first = not any(map(str.strip, above)) and any(map(str.strip, below))
    return header.heads_columns or (header.is_plain and is_first)


def _records(text: str, header: Header) -> Iterator[tuple[int, Record]]:
    names = header.names
    if twice := [name for name in names if name in SHAPES and names.count(name) > 1]:
        raise ValueError(f"it has two columns called {twice[0]!r}: rename one")
    for line, cells in _rows(text, header.separator):
        # Files that were joined repeat their header.
        if line > -header.minus_line and [cell.lower() for cell in cells] != names:
            if _width(cells) > len(names):
                raise ValueError(
                    f"line {line} has {_width(cells)} cells under {len(names)} names: put "
                    f"quotation marks around a cell that has {header.separator!r} in it"
                )
            yield line, dict(zip_longest(names, cells[: len(names)], fillvalue=""))
