"""Tables as text that lines up in a terminal and is also Markdown."""

import math
from collections.abc import Sequence

from tabulate import tabulate

from specbook.api.view import printable


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[_as_cell(text) for text in row] for row in rows]
    headers = [_as_cell(text) for text in header]
    # Left alone, it would print a category called "1.10" as 1.1.
    return tabulate(cells, headers, tablefmt="github", disable_numparse=True)


def _as_cell(text: str) -> str:
    """A name may be the user's own, and must not end its cell or its row."""
    one_line = " ".join(text.split())
    return printable(one_line).replace("|", r"\|")


def optional(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def times(value: float, low: float = 0, high: float = math.inf) -> str:
    """A ratio, with its interval if it has one."""
    if math.isinf(high):
        return f"{value:.2f}×"
    return f"{value:.2f}× ({low:.2f} to {high:.2f})"
