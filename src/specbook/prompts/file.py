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
from specbook.prompts.fields import is_prompt_name
from specbook.prompts.shapes import prompt_in, prompts_listed_in
from specbook.prompts.table import table_rows

MAX_BYTES = 20_000_000
TEXT = ("", ".txt", ".text")
JSON = (".json", ".jsonl", ".ndjson")
TABLE = (".csv", ".tsv")
FORMATS = "save the prompts as text, JSON or CSV, in UTF-8"

# A bracket alone is not enough, since "[INST] ..." and "{name} ..." are prompts.
_OPENS_JSON = re.compile(r'[\s\[]*[{\[]\s*"')
_ONLY_NAMES = re.compile(r'([\w"]|[,;|\t] ?)+')
_QUOTED_CELL = re.compile(r'^"[^"\n]*+(""|\n)([^"]|"")*+"$', re.MULTILINE)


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
            records = table_rows(text, column)
        else:
            records = _lines(text)
            _check_is_text(text, list(records.values()))
    except (ValueError, RecursionError) as error:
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
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rb") as file:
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


def _lines(text: str) -> dict[str, Any]:
    """The lines that are not blank, without the spaces at their ends."""
    numbered = enumerate(text.split("\n"), start=1)
    return {f"line {number}": line.strip() for number, line in numbered if line.strip()}


def _check_is_text(text: str, lines: list[str]) -> None:
    """Read a line at a time, JSON or a table under the wrong suffix would give wrong prompts."""
    otherwise = 'If each line is a prompt, save them in a .jsonl file, as {"prompt": "..."}'
    json_lines = [line for line in lines if line[0] + line[-1] in ('""', "{}")]
    if _OPENS_JSON.match(text) or len(json_lines) > len(lines) / 2:
        raise ValueError(f"it looks like JSON. If it is, rename it to .jsonl. {otherwise}")
    names = re.findall(r"\w+", lines[0])
    has_header = _ONLY_NAMES.fullmatch(lines[0]) and any(map(is_prompt_name, names))
    if has_header or all("\t" in line for line in lines) or _QUOTED_CELL.search(text):
        raise ValueError(f"it looks like a table. If it is, rename it to .csv. {otherwise}")


def _json_values(text: str) -> dict[str, Any]:
    """The items of the file's one list, or else the value on each line."""
    try:
        whole = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            cause = f"{error.msg}, at {text[error.pos : error.pos + 20]!r}"
            raise ValueError(f"line {error.lineno} is not JSON: {cause}") from error
        return {place: _json_line(line, place) for place, line in _lines(text).items()}
    listed = prompts_listed_in(whole)
    if listed is None:
        return {"line 1": whole}
    return {f"prompt {number}": item for number, item in enumerate(listed, start=1)}


def _json_line(line: str, place: str) -> Any:
    try:
        return json.loads(line, object_pairs_hook=_without_repeats)
    except ValueError as error:
        cause = getattr(error, "msg", error)  # Its full text would say "line 1".
        raise ValueError(f"{place} is not JSON: {cause}. Write one value a line") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left to itself, `json` keeps only the last value of a repeated key."""
    record = dict(pairs)
    for key, value in pairs:
        if record[key] is not value and record[key] != value:
            raise ValueError(f"an object gives {key!r} two different values")
    return record
