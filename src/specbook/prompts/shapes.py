"""Finding the request in one record of a data set or a log, and leaving its answer behind."""

import json
import re
from typing import Any

from specbook.api.prompt import Prompt, chat
from specbook.prompts.entry import Entry
from specbook.prompts.fields import (
    ENVELOPES,
    FIRST_TURN,
    PROMPT_LIKE,
    PROMPTS,
    QUESTIONS,
    SEEN_BY_THE_MODEL,
    SYSTEM,
    Record,
    by_name,
    matters,
    plain_name,
)

ROLES = ("system", "developer", "user", "assistant", "tool")
TOOL_FIELDS = ("tool_calls", "tool_call_id", "function_call")
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


def prompts_listed_in(value: Any) -> list[Any] | None:
    """The prompts in a file's only `value`, if it is a list of them or has one under one key."""
    if isinstance(value, list):
        is_one_prompt = _is_chat(value) or _is_list_of(int, value)
        return None if is_one_prompt else value
    fields = by_name(value.items()) if isinstance(value, dict) else {}
    if not fields.keys().isdisjoint(PROMPTS + ENVELOPES):
        return None
    # Only its name shows that a list of texts is not the answers.
    named = [name for name in fields if PROMPT_LIKE.fullmatch(name)]
    names = named or [name for name in fields if _is_list_of(dict, fields[name])]
    if len(names) != 1 or not isinstance(fields[names[0]], list):
        return None
    listed = prompts_listed_in(fields[names[0]])
    for name in _filled(fields):
        if listed and name != names[0] and matters(name):
            raise ValueError(f"{name!r} stands outside the list: copy it into each prompt's record")
    return listed


def prompt_in(value: Any, column: str | None = None) -> Prompt | Entry:
    """The text, chat or token ids in `value`. `column` names a record's field."""
    if not isinstance(value, dict):
        if column:
            raise ValueError(f"it has no fields, so no {column!r}")
        return _prompt(value)

    outer = by_name(value.items())
    record = _unwrapped(outer)
    name = _prompt_field(record, column)
    fields = _filled(record)
    if name not in fields:
        raise ValueError(f"{name!r} is empty")
    # An envelope holds only what was sent, so an answer at the end of its chat is a begun one.
    is_begun = name not in outer or fields.get("continue_final_message") is True
    prompt = _prompt(_value_of(record, name), is_begun)
    fields.pop(name)

    for more in ("input", "context"):
        if more in fields and name in QUESTIONS and isinstance(prompt, str):
            prompt += "\n\n" + _as_text(fields.pop(more))
    for system in SYSTEM:
        if system in fields:
            prompt = _with_system(prompt, fields[system], system)
    _refuse_unsent(fields, prompt)

    tools = _parsed(fields, "tools", list)
    tools += [{"type": "function", "function": each} for each in _parsed(fields, "functions", list)]
    kwargs = _parsed(fields, "chat_template_kwargs", dict)
    category = _as_text(fields.get("category", "")).strip()
    if tools or kwargs or category:
        return Entry(prompt, tools or None, kwargs or None, category or None)
    return prompt


def _unwrapped(record: Record) -> Record:
    """The fields of `record`, and those inside its envelopes."""
    pairs = []
    for name, value in record.items():
        if name in ENVELOPES and isinstance(value, dict):
            pairs += list(_unwrapped(by_name(value.items())).items())
        else:
            pairs.append((name, value))
    return by_name(pairs)


def _filled(record: Record) -> Record:
    """A table leaves a field empty in the rows that do not use it."""
    return {name: value for name, value in record.items() if value not in (None, "", [], {})}


def _prompt_field(record: Record, column: str | None) -> str:
    choose = f"Choose with --column, from {json.dumps(list(record)):.200}"
    if column:
        if plain_name(column) not in record:
            raise ValueError(f"it has no {column!r}. {choose}")
        return plain_name(column)
    known = [name for name in PROMPTS if name in record]
    known += [name for name in record if PROMPT_LIKE.fullmatch(name) and name not in PROMPTS]
    if not known:
        raise ValueError(f"it is not plain which field is the prompt. {choose}")
    # An "input" beside another of these is only a part of the request.
    names = [name for name in known if name in _filled(record) and name != "input"] or known[:1]
    for other in names[1:]:
        first = _as_chat(_prompt(_value_of(record, names[0])))
        second = _value_of(record, other)
        if isinstance(second, str | list) and _as_chat(_prompt(second)) != first:
            raise ValueError(f"either {names[0]!r} or {other!r} could be the prompt. {choose}")
    return names[0]


def _value_of(record: Record, name: str) -> Any:
    value = record[name]
    is_json = isinstance(value, str) and re.match(r"""\s*\[\s*[{"']""", value)
    if is_json and name in ("messages", *FIRST_TURN):
        value = _parsed(record, name, list)
    if name not in FIRST_TURN or not isinstance(value, list) or not value:
        return value
    # Later turns follow from an answer that has not been written.
    if not _is_chat(value):
        return value[0]
    roles = [_role_of(by_name(message.items())) for message in value]
    return value[: roles.index("user") + 1] if "user" in roles else value


def _parsed(record: Record, name: str, kind: type) -> Any:
    """A field that holds a list or a dict. A table's cell holds it as JSON."""
    value = record.get(name)
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{name!r} is not JSON: {error}") from error
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"{name!r} must be a {kind.__name__}, not {json.dumps(value):.60}")
    return kind(value or ())


def _prompt(value: Any, is_begun: bool = False) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("the prompt is empty")
    if isinstance(value, str) or _is_list_of(int, value):
        return value
    if not _is_chat(value):
        found = f"{json.dumps(value):.60}"
        raise ValueError(
            f'a prompt must be text, or messages with "role" and "content", not {found}'
        )
    messages = [_message(message) for message in value]
    if is_begun or messages[-1].get("prefix") is True:
        return messages
    # A chat from a fine-tuning set ends with its answer, but here the target writes that.
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise ValueError("the chat holds only an answer")
    return messages


def _with_system(prompt: Any, content: Any, name: str) -> Any:
    if _is_list_of(int, prompt):
        raise ValueError(f"token ids leave no place for {name!r}: remove it, or give text")
    message = {"role": "system", "content": content}
    messages = _as_chat(prompt)
    return messages if messages[0] == message else [message, *messages]


def _refuse_unsent(fields: Record, prompt: Any) -> None:
    """Refuse a field that the model should see, unless the prompt already quotes it."""
    for name, value in fields.items():
        if not SEEN_BY_THE_MODEL.fullmatch(name):
            continue
        is_quoted = isinstance(value, str) and json.dumps(value)[1:-1] in json.dumps(prompt)
        is_logged_answer = _is_list_of(dict, value) and "message" in value[0] and name == "choices"
        if not (is_quoted or is_logged_answer):
            raise ValueError(
                f"{name!r} would not reach the model. Write it into the prompt or its "
                "chat_template_kwargs, or rename the field if the model should not see it"
            )


def _is_chat(value: Any) -> bool:
    """Rows with a prompt of their own are not messages, even if they have a "role" column."""
    if not _is_list_of(dict, value):
        return False
    for item in value:
        names = set(map(plain_name, item))
        has_role = "role" in names or {"from", "value"} <= names
        if not has_role or not names.isdisjoint(PROMPTS):
            return False
    return True


def _role_of(message: Record) -> str:
    role = str(message.get("role", message.get("from"))).strip().lower()
    return SHAREGPT_ROLES.get(role, role)


def _message(written: Record) -> Record:
    fields = by_name(written.items())
    role = _role_of(fields)
    if role not in ROLES:  # Many templates would print another data set's word for a role.
        raise ValueError(f"a role must be one of {', '.join(ROLES)}, not {role!r}")
    message = {}
    for key, value in written.items():
        name = plain_name(key) if plain_name(key) in TOOL_FIELDS else key.strip().lower()
        if name not in ("from", "value"):
            message[name] = value
    return message | {"role": role, "content": fields.get("content", fields.get("value"))}


def _as_chat(prompt: Any) -> Any:
    return chat(prompt) if isinstance(prompt, str) else prompt


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is kind for item in value)
