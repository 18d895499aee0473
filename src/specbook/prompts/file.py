"""A user's file of prompts: text, JSON or a table, gzipped or not. It works out which."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from specbook.api.prompt import Prompt, as_request, encode
from specbook.core import Model
from specbook.prompts.shapes import (
    ENVELOPES,
    PROMPT_LIKE,
    SHAPES,
    is_list_of,
    is_message_list,
    prompt_in,
)
from specbook.prompts.table import quoted_cells, table_records

Entries = dict[str, Any]
"""Each prompt, as text, chat messages or token ids, under its place in the file."""

MAX_BYTES = 20_000_000
TEXT, JSON, TABLE = (
    ("", ".txt", ".text"),
    (".json", ".jsonl", ".ndjson"),
    {".csv": ",", ".tsv": "\t"},
)
FORMATS = "save the prompts as text, JSON or CSV, in UTF-8"

# A bracket alone is not enough, since "[INST] ..." and "{name} ..." are prompts.
_OPENS_JSON = re.compile(
    r"""[\s\[]* (
        \{ \s* ["'}]                                  # an object
      | \[ \s* ["']                                   # a list of texts
      | \[ \s* (\d+ \s* , [\d\s,]*)? \] (,|[\s\]]*$)  # a list of token ids, or of nothing
    )""",
    re.VERBOSE | re.MULTILINE,
)
_RECORD = re.compile(r'^\s*\{.*"(prompt|messages|turns)"\s*:', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"\\]*(\\.[^"\\]*)*"')
_VALUE_START = re.compile(r"\S")


def read_prompt_file(path: Path, column: str | None = None) -> Entries:
    """The prompts in a file. `column` names their field, if that is not plain."""
    column = None if column is None else column.strip().lower()
    entries = {}
    for place, value in _records(path, column).items():
        try:
            entries[place] = prompt_in(value, column)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from error
    if not entries:
        raise ValueError(f"{path} holds no prompts")
    return entries


def prompts_for(target: Model, entries: Entries) -> list[Prompt]:
    """Each entry as a prompt that `target` can read, or an error that gives its place."""
    prompts = []
    for place, entry in entries.items():
        try:
            prompts.append(as_request(target, entry) if isinstance(entry, str) else entry)
            encode(target, prompts[-1])
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from error
    return prompts


def _records(path: Path, column: str | None) -> dict[str, Any]:
    """What the file has for each prompt, under its place."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in (*TEXT, *JSON, *TABLE):
        raise ValueError(f"{path} is a {suffix} file: {FORMATS}")
    text = _read_text(path, is_gzip=name.endswith(".gz"))
    lines = {n: line for n, line in enumerate(map(str.strip, text.split("\n")), start=1) if line}
    # Notepad adds .txt to whatever name was typed.
    separator = TABLE.get(suffix) or TABLE.get(Path(name.removesuffix(".txt")).suffix)
    by_line: dict[int, Any] | None
    if not lines:
        return {}
    if suffix in JSON or (not separator and _looks_like_json(text, list(lines.values()))):
        by_line = dict(_json_values(path, text))
        if len(by_line) == 1 and (listed := _list_in(*by_line.values())) is not None:
            return {f"{path}, prompt {n}": value for n, value in enumerate(listed, start=1)}
    else:
        try:
            by_line = table_records(text, column, separator)
            by_line = (quoted_cells(text) or lines) if by_line is None else by_line
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
    return {f"{path}, line {line}": value for line, value in by_line.items()}


def _read_text(path: Path, is_gzip: bool) -> str:
    try:
        with gzip.open(path) if is_gzip else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)  # Neither a pipe nor an archive has a size to ask for.
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from error
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES / 1e6:g} MB: keep fewer prompts")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line} is not UTF-8 text: {FORMATS}") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{path}, line {line} holds a NUL byte: {FORMATS}")
    # Files joined end to end keep their byte-order marks, each at the start of a line.
    return re.sub("(\r\n?|\n)\ufeff?", "\n", text)


def _looks_like_json(text: str, lines: list[str]) -> bool:
    """The content counts as well as the name, so that broken JSON is never taken as text."""
    return (
        _OPENS_JSON.match(text) is not None
        or any(_RECORD.match(line) for line in lines)
        or all(_QUOTED.fullmatch(line) or _OPENS_JSON.match(line) for line in lines)
    )


def _list_in(value: Any) -> list[Any] | None:
    """The prompts in a file's only `value`, if it is a list of them or has one under one key."""
    if isinstance(value, dict) and value.keys().isdisjoint({*SHAPES, *ENVELOPES}):
        # Only its name shows that a list of texts is not the answers.
        named = [each for name, each in value.items() if PROMPT_LIKE.fullmatch(name)]
        lists = named or [each for each in value.values() if is_list_of(dict, each)]
        value = lists[0] if len(lists) == 1 else None
    is_one_prompt = is_message_list(value) or is_list_of(int, value)
    return value if isinstance(value, list) and not is_one_prompt else None


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value and the line that it starts on. A value may span lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_with_plain_keys)
    line, start, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        if end and "\n" not in text[end:start]:
            raise ValueError(f"{path}, line {line} is not JSON: {found[0]!r} follows its value")
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A bracket left open is noticed only on a later line.
            since = f", in the value that starts on line {line}" if error.lineno > line else ""
            near = text[error.pos - min(error.colno - 1, 15) : error.pos + 15].split("\n")[0]
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}, near {near!r}{since}"
            raise ValueError(f"{path}, line {error.lineno} is not JSON: {cause}") from error
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}, line {line} cannot be read: {error}") from error
        yield line, value


def _with_plain_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for written, value in pairs:
        key = written.strip().lower()
        if key in (*SHAPES, "role", "content") and record.get(key, value) != value:
            raise ValueError(f'an object gives "{key}" two different values')
        record[key] = value
    return record
