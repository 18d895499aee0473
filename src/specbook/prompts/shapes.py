"""Finding the prompt in one record of a data set or a log, and leaving its answer behind.

It knows the names that people give their fields, and nothing of files.
"""

import json
import re
from collections.abc import Callable
from typing import Any

Record = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool")
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
PROMPT_LIKE = re.compile(r"(?!system|negative)([a-z]+[ _-])?(prompt|question)s?([ _-]text)?")
"""Names such as "user_prompt", which count when a record has none of `SHAPES`."""
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def _as_it_is(value: Any, record: Record) -> Any:
    return value


def _all_turns(turns: Any, record: Record) -> Any:
    """A table's cell holds a chat as JSON."""
    if isinstance(turns, str) and re.match(r"""\s*\[\s*[{"']""", turns):
        try:
            return json.loads(turns)
        except json.JSONDecodeError as error:
            raise ValueError(f"its chat is not JSON: {error}") from error
    return turns


def _first_turn(turns: Any, record: Record) -> Any:
    """Later turns follow from an answer that has not been written."""
    turns = _all_turns(turns, record)
    if not is_message_list(turns):
        return turns[0] if isinstance(turns, list) and turns else turns
    roles = [_role_of(message) for message in turns]
    return turns[: roles.index("user") + 1] if "user" in roles else turns


def _with_its_input(task: Any, record: Record) -> Any:
    more = record.get("input") or record.get("context")
    if not (more and isinstance(task, str)):
        return task
    return f"{task}\n\n{more if isinstance(more, str) else json.dumps(more, ensure_ascii=False)}"


SHAPES: dict[str, Callable[[Any, Record], Any]] = {
    "prompt": _as_it_is,
    "messages": _all_turns,  # OpenAI's chats
    "turns": _first_turn,  # MT-Bench, Spec-Bench
    "conversations": _first_turn,  # ShareGPT
    "conversation": _first_turn,
    "instruction": _with_its_input,  # Alpaca, Dolly
    "question": _with_its_input,  # GSM8K
    "problem": _as_it_is,
    "query": _as_it_is,
    "input": _as_it_is,
}
"""The fields that hold a prompt, and how to read each. The first that a record has is used."""
ENVELOPES = ("body", "request", "params")
"""Batch files and logs keep the request one level down."""


def prompt_in(value: Any, column: str | None = None) -> Any:
    """The text, chat messages or token ids in `value`. `column` names a record's field."""
    if isinstance(value, dict):
        value = _field_of(value, column)
    elif column:
        raise ValueError(f"it has no fields, so no {column!r}")
    if isinstance(value, str):
        if not value.strip():
            raise ValueError("the prompt is empty")
        return _whole(value)
    if is_message_list(value):
        # A chat from a fine-tuning set ends with its answer, but here the target writes that.
        asked = value[:-1] if _role_of(value[-1]) == "assistant" else value
        if not asked:
            raise ValueError("the chat holds only an answer")
        return [_message(message) for message in asked]
    if is_list_of(int, value):
        return value
    raise ValueError(
        f'a prompt must be text, or messages with "role" and "content", not {json.dumps(value):.60}'
    )


def _field_of(record: Record, column: str | None) -> Any:
    if column is not None and column in record:
        return SHAPES.get(column, _as_it_is)(record[column], {})
    # A table exported as JSON fills the columns that a row does not use with null.
    present = [name for name in SHAPES if record.get(name) is not None]
    likely = [name for name in record if PROMPT_LIKE.fullmatch(name)]
    # An "input" beside a "user_prompt" is only part of the request.
    if present and not column and not (likely and present == ["input"]):
        return SHAPES[present[0]](record[present[0]], record)
    for name in ENVELOPES:
        if isinstance(record.get(name), dict):
            return _field_of(record[name], column)
    if not column and not present:
        if record.keys() & SHAPES:
            raise ValueError("the prompt is null")
        if len(likely) == 1:
            return record[likely[0]]
    problem = f"it has no {column!r}" if column else "it is not plain which field is the prompt"
    raise ValueError(f"{problem}. Choose with --column, from {json.dumps([*record]):.200}")


def is_message_list(value: Any) -> bool:
    """Rows with a prompt of their own are not messages, even if they have a "role" column."""
    return is_list_of(dict, value) and all(
        ("role" in item or {"from", "value"} <= item.keys()) and item.keys().isdisjoint(SHAPES)
        for item in value
    )


def is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is kind for item in value)


def _role_of(message: Record) -> str:
    role = str(message.get("role", message.get("from"))).strip().lower()
    return SHAREGPT_ROLES.get(role, role)


def _message(message: Record) -> Record:
    role = _role_of(message)
    content: Any = message.get("content", message.get("value"))
    if is_list_of(dict, content) and all(isinstance(part.get("text"), str) for part in content):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ValueError(
            f'a message needs text, and only text, for "content": {json.dumps(message):.60}'
        )
    if role not in ROLES:  # Many chat templates would print it, or skip the message.
        raise ValueError(f"a role must be one of {', '.join(ROLES)}, not {role!r}")
    others = {key: value for key, value in message.items() if key not in ("from", "value")}
    return others | {"role": role, "content": _whole(content)}


def _whole(text: str) -> str:
    """A text that was cut short can end in half of an emoji, which no tokenizer reads."""
    if half := _HALF_CHARACTER.search(text):
        raise ValueError(f"the prompt holds half of a character, {half[0]!a}: delete it")
    return text
