"""From any form of prompt to token ids."""

from collections.abc import Mapping, Sequence
from typing import Any

from specbook.api.chat_template import Tools as Tools
from specbook.api.chat_template import chat_text
from specbook.core import Model
from specbook.core.arguments import token_id

Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]]
LONGEST_TOKEN = 100
"""No real text averages so many characters a token, so a longer one cannot fit in the context."""


def chat(message: str) -> list[dict[str, str]]:
    """The chat messages for one question from the user."""
    return [{"role": "user", "content": message}]


def as_request(model: Model, text: str) -> Prompt:
    """`text` as a chat message if `model` was trained to chat, else as raw text to continue."""
    can_chat = model.tokenizer is not None and model.tokenizer.chat_template
    return chat(text) if can_chat else text


def is_chat(prompt: Prompt) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and isinstance(prompt[0], Mapping)


def encode(
    model: Model,
    prompt: Prompt,
    *,
    tools: Tools | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> list[int]:
    """The ids that `model` reads for `prompt`: ids as they are, raw text, or chat messages.

    A chat that ends with an assistant's message is left open, for the model to continue.

    Args:
        tools: What the model may call, as JSON schemas or functions. Only for a chat.
        chat_template_kwargs: The template's own settings, such as `{"enable_thinking": False}`.
    """
    given: Any = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if not isinstance(given, str | list | tuple | range):
        kind = type(prompt).__name__
        raise ValueError(f"prompt must be text, token ids or a list of chat messages, not {kind}")
    if (tools or chat_template_kwargs) and not is_chat(given):
        name = "tools" if tools else "chat_template_kwargs"
        raise ValueError(
            f"only a chat template reads {name}, and this prompt is raw text or ids: "
            f"send chat messages to a model that has a template, or leave out {name}"
        )
    is_text = isinstance(given, str) or is_chat(given)
    if is_text and given:  # Even for an empty text, a tokenizer may give a start token.
        given = _tokenize(model, given, tools, chat_template_kwargs)
    if not given:
        raise ValueError("prompt is empty")
    if len(given) >= model.context_length:
        raise ValueError(
            f"prompt has {len(given)} tokens, which leaves no room in the "
            f"{model.context_length}-token context of {model.name}"
        )
    return [token_id("prompt", token, model.vocab_size) for token in given]


def _tokenize(
    model: Model,
    prompt: str | Sequence[Any],
    tools: Tools | None,
    chat_template_kwargs: Mapping[str, Any] | None,
) -> list[int]:
    tokenizer = model.tokenizer
    if tokenizer is None:
        raise ValueError(
            f"prompt is text, but {model.name} has no tokenizer: pass token ids, "
            "or load the model with tokenizer=..."
        )
    if isinstance(prompt, str):
        return tokenizer.encode(_readable(model, prompt), verbose=False)
    if not tokenizer.chat_template:
        raise ValueError(
            f"prompt is a chat, but {model.name} has no chat template: "
            "pass text, with no roles and no system prompt"
        )
    try:
        text = chat_text(tokenizer, prompt, tools, chat_template_kwargs)
    except ValueError as error:
        raise ValueError(f"{model.name} cannot read this chat: {error}") from error
    return tokenizer.encode(_readable(model, text), add_special_tokens=False, verbose=False)


def _readable(model: Model, text: str) -> str:
    """`text`, unless a tokenizer would crash on it, or spend minutes to find it too long."""
    if len(text) > LONGEST_TOKEN * model.context_length:
        limit = f"{model.context_length}-token context of {model.name}"
        raise ValueError(
            f"prompt has {len(text):,} characters, which leaves no room in the {limit}"
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        half = ascii(text[error.start])
        raise ValueError(
            f"prompt holds {half}, which is not a character: check its encoding"
        ) from None
    return text
