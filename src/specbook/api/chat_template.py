"""From a chat to the text that a model reads, with nothing lost on the way.

A chat template is a small program that comes with the model, and it may skip whatever it does not
know. So we run it twice: on the chat, and on a copy in which every message, tool call and tool
ends with a mark of its own. A mark that is missing from the second text shows what was dropped.
Marks survive a template that only trims spaces, or cuts the reasoning from the start of an answer.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

Message = dict[str, Any]
Tools = Sequence[Mapping[str, Any] | Callable[..., Any]]
"""What a model may call: JSON schemas, or functions with type hints and a docstring."""

NOT_SENT = {
    "function_call": "write it as one of 'tool_calls'",
    "images": "only text can be sent",
    "audio": "only text can be sent",
}
"""Fields of logged messages that a text model's template would pass over, each with its fix."""
SET_FOR_YOU = ("messages", "tools", "add_generation_prompt", "continue_final_message")
NEVER_PRINTED = "@@never##"


def chat_text(
    tokenizer: Any, chat: Sequence[Any], tools: Tools | None, variables: Mapping[str, Any] | None
) -> str:
    """`chat` as its template writes it. `variables` are the caller's `chat_template_kwargs`."""
    messages = [_message(message, f"messages[{number}]") for number, message in enumerate(chat)]
    if messages[-1].get("tool_calls"):
        raise ValueError("the chat ends with a tool call: add its result, as a 'tool' message")
    schemas = tool_schemas(tools)
    variables = {} if variables is None else variables
    _check_variables(tokenizer.get_chat_template(tools=schemas or None), variables)
    try:
        return _whole_text(tokenizer, messages, schemas, variables)
    except ValueError:
        # Many templates can read content only as one string, never as null or in parts.
        plain = [with_plain_content(message) for message in messages]
        return _whole_text(tokenizer, plain, schemas, variables)


def with_plain_content(message: Mapping[str, Any]) -> Message:
    """`message` with one string for its content. Each text part starts a new line."""
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "\n".join(part["text"] for part in content)
    return {**message, "content": content}


def tool_schemas(tools: Tools | None) -> list[dict[str, Any]]:
    """Each tool as a JSON schema."""
    if not isinstance(tools, list | tuple | None):
        raise ValueError(f"tools must be a list of JSON schemas, not {type(tools).__name__}")
    schemas = []
    for number, tool in enumerate(tools or ()):
        schema = _schema_of(tool) if callable(tool) else tool
        _check_has_name(schema, f"tools[{number}]")
        schemas.append(dict(schema))
    return schemas


def _schema_of(function: Callable[..., Any]) -> dict[str, Any]:
    # Imported late, because importing `transformers` takes seconds.
    from transformers.utils import chat_template_utils as utils

    try:
        return utils.get_json_schema(function)
    except (utils.DocstringParsingException, utils.TypeHintParsingException) as error:
        raise ValueError(f"tools holds a function that cannot be described: {error}") from error


def _check_has_name(tool: Any, place: str) -> None:
    """A tool or a call keeps its name under "function", or else at its top level."""
    function = tool.get("function", tool) if isinstance(tool, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise ValueError(f"{place} must be an object with a function's 'name', not {tool!r:.80}")


def _with_fields(tool: Mapping[str, Any], **fields: Any) -> dict[str, Any]:
    """A copy of a tool or a call, with these `fields` in its function."""
    if "function" in tool:
        return {**tool, "function": {**tool["function"], **fields}}
    return {**tool, **fields}


def _message(given: Any, place: str) -> Message:
    """A checked copy of a message."""
    if not isinstance(given, Mapping) or not isinstance(given.get("role"), str):
        raise ValueError(f"{place} needs text for 'role' and 'content': {given!r:.80}")
    for field, fix in NOT_SENT.items():
        if given.get(field):
            raise ValueError(f"{place} has {field!r}, which the model would not see: {fix}")
    message = dict(given)
    calls = message.get("tool_calls")
    if calls:
        if not isinstance(calls, list | tuple):
            raise ValueError(f"{place} needs a list for 'tool_calls', not {calls!r:.80}")
        message["tool_calls"] = [_tool_call(call, f"a tool call in {place}") for call in calls]
    else:
        message.pop("tool_calls", None)  # Some templates take even an empty list for a call.
    content = message.get("content")
    is_only_a_call = bool(calls) and content is None
    if not (isinstance(content, str) or _is_text_in_parts(content) or is_only_a_call):
        raise ValueError(
            f"{place} needs text, and only text, for 'role' and 'content': {given!r:.80}"
        )
    return message


def _is_text_in_parts(content: Any) -> bool:
    if not isinstance(content, list | tuple):
        return False
    return all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content)


def _tool_call(call: Any, place: str) -> Mapping[str, Any]:
    """OpenAI logs a call's arguments as JSON in a string, but templates expect the object."""
    _check_has_name(call, place)
    arguments = call.get("function", call).get("arguments")
    if not isinstance(arguments, str):
        return call
    try:
        return _with_fields(call, arguments=json.loads(arguments or "{}"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{place} has 'arguments' that are not JSON: {error}") from error


def _check_variables(template: str, variables: Mapping[str, Any]) -> None:
    if not isinstance(variables, Mapping):
        raise ValueError(f"chat_template_kwargs must be a dict, not {type(variables).__name__}")
    words = set(re.findall(r"\w+", template))
    for name in variables:
        if name in SET_FOR_YOU:
            raise ValueError(f"chat_template_kwargs cannot set {name!r}: the call itself does")
        if name not in words:
            raise ValueError(
                f"the chat template never reads {name!r}: "
                "correct that name in chat_template_kwargs, or leave it out"
            )


def _whole_text(
    tokenizer: Any, messages: list[Message], tools: list[Any], variables: Mapping[str, Any]
) -> str:
    """What the template writes, unless it drops something."""
    marks = _Marks()
    marked_tools = [marks.on_name(tool, f"tools[{number}]") for number, tool in enumerate(tools)]
    marked = [marks.on_message(message, number) for number, message in enumerate(messages)]
    marks.check(_render(tokenizer, marked, marked_tools, variables))
    return _render(tokenizer, messages, tools, variables)


def _render(
    tokenizer: Any, messages: list[Message], tools: list[Any], variables: Mapping[str, Any]
) -> str:
    has_begun_answer = messages[-1]["role"] == "assistant"
    try:
        return tokenizer.apply_chat_template(
            messages,
            tools=tools or None,
            add_generation_prompt=not has_begun_answer,
            continue_final_message=has_begun_answer,
            tokenize=False,
            **variables,
        )
    except (TemplateError, TypeError, ValueError) as error:
        raise ValueError(f"the chat template refuses this prompt: {error!s:.200}") from error


class _Marks:
    """Makes marked copies, and remembers what each mark stands for."""

    def __init__(self) -> None:
        self.meanings: dict[str, str] = {}

    def new(self, meaning: str) -> str:
        mark = f"@@{len(self.meanings)}##"
        self.meanings[mark] = meaning
        return mark

    def on_name(self, tool: Mapping[str, Any], place: str) -> dict[str, Any]:
        name = tool.get("function", tool)["name"]
        return _with_fields(tool, name=name + self.new(f"{place}, {name!r}"))

    def on_message(self, message: Message, number: int) -> Message:
        marked = dict(message)
        content = message.get("content")
        calls = message.get("tool_calls")
        place = f"messages[{number}]"
        if calls:
            marked["tool_calls"] = [
                self.on_name(call, f"the tool call in {place}") for call in calls
            ]

        def on_text(text: str) -> str:
            # Words beside a call are reasoning, which a template may leave out by design.
            if calls or not text:
                return text
            return text + self.new(f"{place}, whose role is {message['role']!r}")

        if isinstance(content, str):
            marked["content"] = on_text(content)
        elif content is not None:
            # A template that prints the list itself, brackets and all, prints this field too.
            marked["content"] = [
                {**part, "text": on_text(part["text"]), "mark": NEVER_PRINTED} for part in content
            ]
        return marked

    def check(self, text: str) -> None:
        if NEVER_PRINTED in text:
            raise ValueError("the chat template cannot read content in parts")
        found = set(re.findall(r"@@\d+##", text))
        for mark, meaning in self.meanings.items():
            if mark not in found:
                raise ValueError(
                    f"the chat template drops {meaning}: "
                    "leave that out, or use a model whose template reads it"
                )
