"""Finding the request in one record of a data set or a log, and leaving its answer behind."""

import json
from typing import Any

from specbook.api.prompt import Prompt, chat
from specbook.prompts import fields
from specbook.prompts.entry import Entry
from specbook.prompts.fields import Record, by_name, is_prompt_name, plain_name

ROLES = ("system", "developer", "user", "assistant", "tool")
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
TOOL_FIELDS = ("tool_calls", "tool_call_id", "function_call")


def prompts_listed_in(value: Any) -> list[Any] | None:
    """The prompts in a file's only `value`, if it is a list of them or has one under one key."""
    if isinstance(value, list) and not _is_chat(value) and not _is_list_of(int, value):
        return value
    record = _fields_of(value) if isinstance(value, dict) else {}
    names = [name for name in record if fields.matters(name) or _is_list_of(dict, record[name])]
    if len(names) != 1 or names[0] in fields.PROMPTS:
        return None
    # Neither the tools nor the documents of a lone record are a list of prompts.
    if fields.matters(names[0]) and not is_prompt_name(names[0]):
        return None
    return prompts_listed_in(record[names[0]])


def prompt_in(value: Any, column: str | None = None) -> Prompt | Entry:
    """The text, chat or token ids in `value`. `column` names a record's field."""
    if not isinstance(value, dict):
        if column:
            raise ValueError("it has no columns: drop --column, or rename a table to .csv")
        return _prompt(value, is_begun=False)

    record = _fields_of(value)
    name = _prompt_field(record, column)
    # An envelope holds only what was sent, so an answer at the end of its chat is a begun one.
    is_in_envelope = name not in map(plain_name, value)
    is_begun = is_in_envelope or record.get("continue_final_message") is True
    prompt = _prompt(_take_request(record, name), is_begun)
    for more in ("input", "context"):
        if more in record and name in fields.QUESTIONS and isinstance(prompt, str):
            prompt += "\n\n" + _as_text(record.pop(more))
    for system in fields.SYSTEM:
        if system in record:
            prompt = _with_system(prompt, record[system])
    _refuse_unsent(record)

    tools = _take_json(record, "tools", list)
    kwargs = _take_json(record, "chat_template_kwargs", dict)
    category = _as_text(record.get("category", "")).strip()
    if tools or kwargs or category:
        return Entry(prompt, tools or None, kwargs or None, category or None)
    return prompt


def _fields_of(written: Record) -> Record:
    """The fields that are filled in, those inside envelopes too, under their plain names."""
    pairs: list[tuple[str, Any]] = []
    for name, value in written.items():
        if plain_name(name) in fields.ENVELOPES and isinstance(value, dict):
            pairs += _fields_of(value).items()
        elif value not in (None, "", [], {}):
            pairs.append((name, value))
    return by_name(pairs)


def _prompt_field(record: Record, column: str | None) -> str:
    if column:
        names = [name for name in record if name == plain_name(column)]
    else:
        names = [name for name in record if is_prompt_name(name)]
    if len(names) > 1 and "input" in names:  # It is then only a part of the request.
        names.remove("input")
    if len(names) != 1:
        cause = "several fields could be the prompt" if names else "the prompt is missing or empty"
        raise ValueError(f"{cause}. Choose with --column, from {json.dumps(list(record)):.200}")
    return names[0]


def _take_request(record: Record, name: str) -> Any:
    if name not in ("messages", *fields.FIRST_TURN):
        return record.pop(name)
    turns = _take_json(record, name, list)
    if name == "messages" or not turns:  # A chat is sent whole.
        return turns
    # Later turns follow from an answer that has not been written.
    if not _is_chat(turns):
        return turns[0]
    roles = [_message(turn)["role"] for turn in turns]
    return turns[: roles.index("user") + 1] if "user" in roles else turns


def _take_json(record: Record, name: str, kind: type) -> Any:
    """A field that holds a list or a dict. A table's cell holds it as JSON."""
    value = record.pop(name, kind())
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name!r} is not JSON: {error}") from error
    if not isinstance(value, kind):
        raise ValueError(f"{name!r} must be a {kind.__name__}, not {json.dumps(value):.60}")
    return value


def _prompt(value: Any, is_begun: bool) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("the prompt is empty")
    if isinstance(value, str) or _is_list_of(int, value):
        return value
    if not _is_chat(value):
        raise ValueError(f"each record must hold one text or one chat, not {json.dumps(value):.60}")
    messages = [_message(message) for message in value]
    for role in (message["role"] for message in messages):
        if role not in ROLES:  # Many templates would print another data set's word for a role.
            raise ValueError(f"a role must be one of {', '.join(ROLES)}, not {role!r}")
    # A chat from a fine-tuning set ends with its answer, but here the target writes that.
    is_begun = is_begun or messages[-1].get("prefix") is True
    while messages and messages[-1]["role"] == "assistant" and not is_begun:
        messages.pop()
    if not messages:
        raise ValueError("the chat holds only an answer")
    return messages


def _with_system(prompt: Any, content: Any) -> list[Any]:
    message = {"role": "system", "content": content}
    messages = chat(prompt) if isinstance(prompt, str) else prompt
    if not _is_chat(messages):
        raise ValueError("token ids leave no place for a system prompt: remove it, or give text")
    return messages if messages[0] == message else [message, *messages]


def _refuse_unsent(record: Record) -> None:
    for name, value in record.items():
        is_logged_answer = name == "choices" and _is_list_of(dict, value) and "message" in value[0]
        if fields.SEEN_BY_THE_MODEL.fullmatch(name) and not is_logged_answer:
            raise ValueError(
                f"{name!r} would not reach the model. Write it into the prompt, its tools or its "
                "chat_template_kwargs, and remove or rename the field"
            )


def _is_chat(value: Any) -> bool:
    """Rows with a prompt of their own are not messages, even if they have a "role" column."""
    if not _is_list_of(dict, value):
        return False
    names = set(map(plain_name, value[0]))
    has_role = "role" in names or {"from", "value"} <= names
    return has_role and names.isdisjoint(fields.PROMPTS)


def _message(written: Record) -> Record:
    message = {}
    for key, value in written.items():
        name = plain_name(key) if plain_name(key) in TOOL_FIELDS else key.strip().lower()
        message[name] = value
    role = str(message.get("role", message.pop("from", None))).strip().lower()
    message["role"] = SHAREGPT_ROLES.get(role, role)
    message.setdefault("content", message.pop("value", None))
    return message


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is kind for item in value)
