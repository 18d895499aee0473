"""A user's file of prompts: a line of text each, or JSON for those with line breaks or roles."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from specbook.api.prompt import Prompt, as_request, encode
from specbook.core import Model
from specbook.prompts.foreign_formats import foreign_by_lines, foreign_by_name, foreign_by_signature

Entries = dict[str, Any]
"""Each prompt, as text, chat messages or token ids, under its place in the file."""

MAX_BYTES = 20_000_000
KEYS = ("prompt", "messages", "turns")
ROLES = ("system", "developer", "user", "assistant", "tool")

# A bracket alone is not enough, since "[INST] ..." and "{name} ..." are prompts.
_OPENS_JSON = re.compile(
    r"""[\s\[]* (
        \{ \s* ["'}]                                  # an object
      | \[ \s* ["']                                   # a list of texts
      | \[ \s* (\d+ \s* , [\d\s,]*)? \] (,|[\s\]]*$)  # a list of token ids, or of nothing
    )""",
    re.VERBOSE | re.MULTILINE,
)
_RECORD = re.compile(rf'^\s*\{{.*"({"|".join(KEYS)})"\s*:', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"\\]*(\\.[^"\\]*)*"')
_VALUE_START = re.compile(r"\S")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def read_prompt_file(path: Path) -> Entries:
    """The prompts of a text file, of JSON Lines or of a JSON list, whichever it holds."""
    text = _read_text(path)
    numbered = enumerate(map(str.strip, text.split("\n")), start=1)
    lines = {f"{path}, line {number}": line for number, line in numbered if line}
    if not lines:
        raise ValueError(f"{path} holds no prompts")
    if not _is_json(path, text, list(lines.values())):
        _refuse(path, foreign_by_lines(list(lines.values())), ", to judge by its first lines")
        return lines
    entries = {}
    for place, value in _records(path, text).items():
        try:
            entries[place] = _prompt_in(value)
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


def _refuse(path: Path, foreign: str | None, evidence: str = "") -> None:
    if foreign:
        raise ValueError(
            f"{path} is {foreign}{evidence}: save the prompts alone, one a line, as .txt or .jsonl"
        )


def _read_text(path: Path) -> str:
    _refuse(path, foreign_by_name(path))
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)  # A pipe has no size to ask for.
    _refuse(path, foreign_by_signature(data))
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES / 1e6:g} MB: keep fewer prompts")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line} is not UTF-8 text: save it as UTF-8") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{path}, line {line} holds a NUL byte: save it as UTF-8 text")
    # Files joined end to end keep their byte-order marks, each at the start of a line.
    return re.sub("(\r\n?|\n)\ufeff?", "\n", text)


def _is_json(path: Path, text: str, lines: list[str]) -> bool:
    """The content counts as well as the name, so that broken JSON is never taken as text."""
    return (
        path.suffix.lower() in (".json", ".jsonl", ".ndjson")
        or _OPENS_JSON.match(text) is not None
        or any(_RECORD.match(line) for line in lines)
        or all(_QUOTED.fullmatch(line) or _OPENS_JSON.match(line) for line in lines)
    )


def _records(path: Path, text: str) -> dict[str, Any]:
    """The JSON value of each prompt, under its place."""
    values = dict(_json_values(path, text))
    only = next(iter(values.values()))
    if len(values) == 1 and isinstance(only, list) and not (_is_chat(only) or _is_ids(only)):
        return {f"{path}, prompt {number}": value for number, value in enumerate(only, start=1)}
    return {f"{path}, line {line}": value for line, value in values.items()}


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
        if key in (*KEYS, "role", "content") and record.get(key, value) != value:
            raise ValueError(f'an object gives "{key}" two different values')
        record[key] = value
    return record


def _prompt_in(value: Any) -> Any:
    if isinstance(value, dict):
        value = _field_of(value)
    if isinstance(value, str):
        if not value.strip():
            raise ValueError("the prompt is empty")
        return _whole(value)
    if _is_chat(value):
        # A chat from a fine-tuning set ends with its answer, but here the target writes that.
        asked = value[:-1] if _role_of(value[-1]) == "assistant" else value
        if not asked:
            raise ValueError("the chat holds only an answer")
        return [_message(message) for message in asked]
    if _is_ids(value):
        return value
    raise ValueError(
        f'a prompt must be text, or messages with "role" and "content", not {json.dumps(value):.60}'
    )


def _field_of(record: dict[str, Any]) -> Any:
    # A table exported as JSON fills the columns that a row does not use with null.
    key = next((key for key in KEYS if record.get(key) is not None), None)
    if key is None and record.keys() & KEYS:
        raise ValueError("the prompt is null")
    if key is None:
        keys = json.dumps(list(record))
        raise ValueError(
            f'it has no "prompt", "messages" or "turns" to read. Its keys: {keys:.100}'
        )
    value = record[key]
    # Later turns follow from an answer that has not been written.
    if key == "turns" and isinstance(value, list) and value:
        if not _is_chat(value):
            return value[0]
        roles = [_role_of(message) for message in value]
        return value[: roles.index("user") + 1] if "user" in roles else value
    return value


def _is_chat(value: Any) -> bool:
    """Rows with a prompt of their own are not messages, even if they have a "role" column."""
    return _is_list_of(dict, value) and all(
        "role" in item and item.keys().isdisjoint(KEYS) for item in value
    )


def _is_ids(value: Any) -> bool:
    return _is_list_of(int, value)


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is kind for item in value)


def _role_of(message: dict[str, Any]) -> str:
    return str(message["role"]).strip().lower()


def _message(message: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(message.get(key), str) for key in ("role", "content")):
        raise ValueError(
            f'a message needs text for "role" and "content": {json.dumps(message):.60}'
        )
    if _role_of(message) not in ROLES:  # Many chat templates would print it, or skip the message.
        raise ValueError(f"a role must be one of {', '.join(ROLES)}, not {message['role']!r}")
    return message | {"role": _role_of(message), "content": _whole(message["content"])}


def _whole(text: str) -> str:
    """A text that was cut short can end in half of an emoji, which no tokenizer reads."""
    if half := _HALF_CHARACTER.search(text):
        raise ValueError(f"the prompt holds half of a character, {half[0]!a}: delete it")
    return text
