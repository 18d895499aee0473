"""The options that go to a model's chat template, which every command with prompts shares."""

import argparse
import json
from pathlib import Path
from typing import Any

from specbook.api.chat_template import tool_schemas
from specbook.prompts.file import read_text

CHAT_OPTIONS = ("tools", "chat_template_kwargs")


def add_chat_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("chat template").add_argument
    add("--tools", metavar="FILE", help="a JSON list of the tools that the model may call")
    add("--chat-template-kwargs", metavar="JSON", help="""such as '{"enable_thinking": false}'""")


def chat_options(options: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as the keywords `tools` and `chat_template_kwargs`."""
    keywords: dict[str, Any] = {}
    if options.tools is not None:
        try:
            text = read_text(Path(options.tools).expanduser())
            keywords["tools"] = tool_schemas(json.loads(text))
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"--tools {options.tools} is not a JSON list of tools: {error}"
            ) from error
    if options.chat_template_kwargs is not None:
        wanted = (
            """--chat-template-kwargs must be a JSON object, as in '{"enable_thinking": false}'"""
        )
        try:
            kwargs = json.loads(options.chat_template_kwargs)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{wanted}: {error}") from error
        if not isinstance(kwargs, dict):
            raise ValueError(wanted)
        keywords["chat_template_kwargs"] = kwargs
    return keywords
