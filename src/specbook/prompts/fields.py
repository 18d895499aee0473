"""The names that data sets and logs give their fields."""

import re
from collections.abc import Iterable
from typing import Any

Record = dict[str, Any]

FIRST_TURN = ("turns", "conversations", "conversation")  # MT-Bench, Spec-Bench, ShareGPT
QUESTIONS = ("instruction", "question", "problem", "query", "input")  # Alpaca, Dolly, GSM8K
PROMPTS = ("prompt", "messages", *FIRST_TURN, *QUESTIONS)
PROMPT_LIKE = re.compile(r"(?!system|negative)([a-z]+_)?(prompt|question)s?(_text)?")
SYSTEM = ("system", "system_prompt", "system_message", "system_instruction", "instructions")
ENVELOPES = ("body", "request", "params", "extra_body")
"""Batch files and logs keep the request, or a part of it, one level down."""
OTHERS_READ = ("tools", "chat_template_kwargs", "role", "content")
SEEN_BY_THE_MODEL = re.compile(
    r"""instruction | inputs? | (\w+_)?(contexts?|documents?|passages?|history|choices)
      | ctxs | docs | articles? | paragraphs? | story | table | schema | starter_code
      | options | endings | (option|choice)_?\w | examples | few_shots? | demonstrations
      | system_(instructions|prompts|messages|msg) | sys_prompt | developer(_message|_prompt)?
      | preamble | prefix | prefill | suffix | images? | image_url | audio | video | attachments
      | functions | chat_template | enable_thinking | reasoning_effort | previous_response_id""",
    re.VERBOSE,
)
"""Fields that belong in the prompt, though only their author knows where, or in what words."""


def plain_name(name: str) -> str:
    """One spelling for a field: "System Prompt" and "systemPrompt" give system_prompt."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", name.strip()).lower()


def is_prompt_name(name: str) -> bool:
    return plain_name(name) in PROMPTS or PROMPT_LIKE.fullmatch(plain_name(name)) is not None


def matters(name: str) -> bool:
    """Whether a field of this name changes what the model sees."""
    is_read = name in SYSTEM + OTHERS_READ or is_prompt_name(name)
    return is_read or SEEN_BY_THE_MODEL.fullmatch(name) is not None


def by_name(pairs: Iterable[tuple[str, Any]]) -> Record:
    """Fields under their plain names. What is inside a field stays as it was written."""
    record: Record = {}
    for written, value in pairs:
        name = plain_name(written)
        if record.get(name, value) != value and matters(name):
            raise ValueError(f"{name!r} comes twice, with two different values: rename one")
        record[name] = value
    return record
