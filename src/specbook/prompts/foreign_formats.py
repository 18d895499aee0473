"""Formats that a prompt file must not be in. Read as lines, their markup would pass for prompts."""

import re
from pathlib import Path

OUR_SUFFIXES = ("", ".txt", ".text", ".json", ".jsonl", ".ndjson")

SUFFIXES = {
    ".csv": "a CSV table",
    ".tsv": "a TSV table",
    ".xls": "an Excel workbook",
    ".xlsx": "an Excel workbook",
    ".parquet": "a Parquet table",
    ".yaml": "a YAML file",
    ".yml": "a YAML file",
    ".pdf": "a PDF document",
    ".doc": "a Word document",
    ".docx": "a Word document",
    ".rtf": "an RTF document",
    ".zip": "a zip archive",
    ".gz": "a gzip archive",
}

SIGNATURES = {
    b"PK\x03\x04": "a zip archive, or an xlsx or docx file",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file",
    b"\x1f\x8b": "a gzip archive",
    b"PAR1\x15": "a Parquet table",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
}


def _header(separator: str, *, words: int) -> str:
    """A row of column names, of up to `words` words each, one of which would hold prompts."""
    ours = r'"?(prompts?|messages|turns|questions?|instructions?|text)"?'
    other = rf'"?([\w-]+( [\w-]+){{0,{words - 1}}})?"?'
    return rf"({other}{separator})*{ours}({separator}{other})*$"


FIRST_LINES = {
    _header("[,;]", words=3): "a CSV table",
    _header("[,;] ", words=1): "a CSV table",  # Any looser, and a sentence could match.
    _header("\t", words=3): "a TSV table",
    r"---$|%YAML|prompts:$|- +(prompt|messages|turns):": "a YAML file",
    r"<\?xml|<!doctype|<html": "an XML or HTML file",
}


def foreign_by_name(path: Path) -> str | None:
    """The format that the name of `path` declares, if we do not read it."""
    suffix = path.suffix.lower()
    if suffix not in OUR_SUFFIXES:
        return SUFFIXES.get(suffix, f"a {suffix} file")
    # Notepad adds .txt to whatever name was typed.
    return SUFFIXES.get(Path(path.stem).suffix.lower()) if suffix == ".txt" else None


def foreign_by_signature(data: bytes) -> str | None:
    """The format that the first bytes of a renamed file declare."""
    return next((name for start, name in SIGNATURES.items() if data.startswith(start)), None)


def foreign_by_lines(lines: list[str]) -> str | None:
    """The format that these non-blank lines are in, if they are not simply prompts."""
    first = lines[0][:1000]  # The patterns are slow on a long line.
    for pattern, name in FIRST_LINES.items():
        if re.match(pattern, first, re.IGNORECASE):
            return name
    # A spreadsheet saves its tab-separated tables as .txt, with or without a header.
    return "a TSV table" if len(lines) > 1 and all("\t" in line for line in lines) else None
