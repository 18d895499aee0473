"""Tables as text that lines up in a terminal and is also Markdown."""

from collections.abc import Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def optional(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def times(value: float, low: float, high: float) -> str:
    """A ratio with its interval."""
    return f"{value:.2f}× ({low:.2f} to {high:.2f})"
