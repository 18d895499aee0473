"""Prompts saved from a spreadsheet: finding the header and its separator, and then the rows."""

import csv
import io
import re
from itertools import zip_longest

from specbook.prompts.fields import Record, by_name, is_prompt_name, plain_name

SEPARATORS = "\0,;\t|"
"""No file holds the first, so it reads a table of one column."""
TITLE_LINES = 20


def table_rows(text: str, column: str | None) -> dict[str, Record]:
    """Each row as a record, under the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    text = re.sub(r'\A"?sep=.*', "", text)  # Excel's note of the separator.
    header_line, separator = _find_header(text.split("\n")[:TITLE_LINES], column)
    rows = _rows(text, separator)
    header = rows.get(header_line, [])
    above = [cells for line, cells in rows.items() if line < header_line]
    if above:
        # A spreadsheet pads a title to the table's width, and a typist leaves a line under it.
        is_set_apart = len(above[-1]) == len(header) or header_line - 1 not in rows
        if not is_set_apart or max(map(_filled, above)) >= _filled(header):
            raise ValueError(
                f"line {header_line} could be a header or a prompt. If it is the header, delete "
                "the lines above it. If not, save the prompts in a .txt or .jsonl file"
            )

    records = {}
    for line, cells in rows.items():
        if line <= header_line or cells == header:  # Joined files repeat their header.
            continue
        if any(cells[len(header) :]):
            raise ValueError(
                f"line {line} has {len(cells)} cells under {len(header)} names: "
                f"put quotation marks around a cell that has {separator!r} in it"
            )
        records[f"line {line}"] = by_name(zip_longest(header, cells, fillvalue=""))
    return records


def _find_header(lines: list[str], column: str | None) -> tuple[int, str]:
    """The number of the line that names the prompts' column, and the separator in that line."""
    found = None
    for number, line in enumerate(lines, start=1):
        separator = max(SEPARATORS, key=line.count)
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        names = [plain_name(cell) for cell in cells]
        is_header = plain_name(column) in names if column else any(map(is_prompt_name, names))
        if is_header:
            found = (number, separator)
            if _filled(names) > 1:  # One cell alone may be a title, such as "Support prompts".
                break
    if found is None:
        raise ValueError(
            f"it has no column called {column or 'prompt'!r}. Choose a name with --column, or add "
            f"a line that names the columns. It starts with {' '.join(lines[:2])!r:.200}"
        )
    return found


def _rows(text: str, separator: str) -> dict[int, list[str]]:
    """The cells of each row that is not blank, without the spaces at their ends."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows = {}
    line = 1
    try:
        for cells in reader:
            rows[line] = [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} is not a row ({error}): check its quotation marks") from None
    return {line: cells for line, cells in rows.items() if any(cells)}


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")
