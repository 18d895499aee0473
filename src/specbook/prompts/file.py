"""A user's file of prompts. Its suffix says how it is read: as text, as JSON or as a table."""

import gzip
import io
import json
import re
import zlib
from pathlib import Path
from typing import Any

from specbook.api.prompt import Prompt
from specbook.prompts.entry import Entry
from specbook.prompts.fields import PROMPTS, is_prompt_name, plain_name
from specbook.prompts.shapes import prompt_in, prompts_listed_in
from specbook.prompts.table import table_rows

MAX_BYTES = 20_000_000
TEXT = ("", ".txt", ".text")
JSON = (".json", ".jsonl", ".ndjson")
TABLE = (".csv", ".tsv")
FORMATS = "save the prompts as text, JSON or CSV, in UTF-8"

# A bracket alone is not enough, since "[INST] ..." and "{name} ..." are prompts.
_OPENS_JSON = re.compile(r"""[\s\[]*[{\[]\s*["']""")
_JSON_LINE = re.compile(r'\s*(\{\s*".*\}|"(\\.|[^"\\])*+"|\[[\d\s,\[\]]*\]),?\s*')
_QUOTED_CELL = re.compile(r'^"[^"\n]*+(""|\n)([^"]|"")*+"$', re.MULTILINE)
_NOT_SPACE = re.compile(r"\S")


def read_prompt_file(path: Path, column: str | None = None) -> dict[str, Prompt | Entry]:
    """Each prompt under its place in the file. `column` names their field, if that is not plain.

    A prompt comes as an `Entry` if its record has tools, template settings or a category.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in TEXT + JSON + TABLE:
        raise ValueError(f"{path} is a {suffix} file: {FORMATS}")
    try:
        text = read_text(path)
        if not text.strip():
            records = {}
        elif suffix in JSON:
            records = _json_values(text)
        elif suffix in TABLE:
            records = table_rows(text, column, is_tsv=suffix == ".tsv")
        else:
            records = _lines(text, column)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if not records:
        raise ValueError(f"{path} holds no prompts")

    prompts = {}
    for place, record in records.items():
        try:
            prompts[f"{path}, {place}"] = prompt_in(record, column)
        except ValueError as error:
            raise ValueError(f"{path}, {place}: {error}") from error
    return prompts


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, which may be gzipped."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)  # Neither a pipe nor an archive has a size to ask for.
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a whole gzip file: {error}") from error
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES / 1e6:g} MB: keep fewer prompts")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text: {FORMATS}") from error
    if "\0" in text:
        raise ValueError(f"it holds a NUL byte: {FORMATS}")
    return text.replace("\n\ufeff", "\n")  # Files joined end to end keep their byte-order marks.


def _lines(text: str, column: str | None) -> dict[str, Any]:
    """One prompt a line. A file that is plainly something else is asked about, not guessed at."""
    numbered = enumerate(text.split("\n"), start=1)
    by_place = {f"line {number}": line for number, line in numbered if line.strip()}
    lines = list(by_place.values())
    json_lines = [line for line in lines if _JSON_LINE.fullmatch(line)]
    otherwise = 'If each line is a prompt, save them in a .jsonl file, as {"prompt": "..."}'
    if column is not None:
        raise ValueError(
            "a text file has no columns: rename it to .csv or .jsonl, or drop --column"
        )
    if _OPENS_JSON.match(text) or len(json_lines) > len(lines) / 2:
        raise ValueError(f"it looks like JSON. If it is, rename it to .jsonl. {otherwise}")
    if _QUOTED_CELL.search(text) or _starts_like_a_table(lines):
        raise ValueError(f"it looks like a table. If it is, rename it to .csv. {otherwise}")
    return by_place


def _starts_like_a_table(lines: list[str]) -> bool:
    if len(lines) < 2:
        return False
    header = re.split("[,;|\t]", lines[0].replace('"', ""))
    if all("\t" in line.strip() for line in lines):
        return True
    if len(header) == 1:
        return plain_name(header[0]).removesuffix("s") in PROMPTS
    is_a_sentence = lines[0].rstrip().endswith((".", "?", "!"))
    fits_the_next = len(re.split("[,;|\t]", lines[1])) >= len(header)
    return any(map(is_prompt_name, header)) and fits_the_next and not is_a_sentence


def _json_values(text: str) -> dict[str, Any]:
    """The values that follow one another in `text`, or the items of its only list."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    values = {}
    line = 1
    start = 0
    found = _NOT_SPACE.search(text)
    while found:
        line += text.count("\n", start, found.start())
        start = found.start()
        if f"line {line}" in values:
            raise ValueError(f"line {line} is not JSON: {found[0]!r} follows its value")
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            near = text[error.pos :][:30].split("\n")[0]
            cause = f"{error}, at {near!r}"
            raise ValueError(f"what starts on line {line} is not JSON: {cause}") from error
        except (ValueError, RecursionError) as error:
            raise ValueError(f"line {line} cannot be read: {error}") from error
        values[f"line {line}"] = value
        found = _NOT_SPACE.search(text, end)

    listed = prompts_listed_in(value) if len(values) == 1 else None
    if listed is None:
        return values
    return {f"prompt {number}": item for number, item in enumerate(listed, start=1)}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left to itself, `json` keeps only the last value of a repeated key."""
    record = dict(pairs)
    for key, value in pairs:
        if record[key] is not value and record[key] != value:
            raise ValueError(f"an object gives {key!r} two different values")
    return record
