"""From any form of prompt to token ids."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from specbook.core import Model
from specbook.core.arguments import token_id

Prompt = str | Sequence[int] | Sequence[Mapping[str, str]]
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


def encode(model: Model, prompt: Prompt) -> list[int]:
    """The ids that `model` reads for `prompt`: ids as they are, raw text, or chat messages."""
    given: Any = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if not isinstance(given, str | list | tuple | range):
        kind = type(prompt).__name__
        raise ValueError(f"prompt must be text, token ids or a list of chat messages, not {kind}")
    if isinstance(given, str) or is_chat(given):
        given = _tokenize(model, given) if given else []
    if not given:
        raise ValueError("prompt is empty")
    if len(given) >= model.context_length:
        raise ValueError(
            f"prompt has {len(given)} tokens, which leaves no room in the "
            f"{model.context_length}-token context of {model.name}"
        )
    return [token_id("prompt", token, model.vocab_size) for token in given]


def _tokenize(model: Model, prompt: str | Sequence[Any]) -> list[int]:
    tokenizer = model.tokenizer
    if tokenizer is None:
        raise ValueError(
            f"prompt is text, but {model.name} has no tokenizer: pass token ids, "
            "or load the model with tokenizer=..."
        )
    if isinstance(prompt, str):
        return tokenizer.encode(_readable(model, prompt), verbose=False)
    if not tokenizer.chat_template:
        raise ValueError(f"prompt is a chat, but {model.name} has no chat template: pass text")
    for message in prompt:
        if not isinstance(message, Mapping) or not all(
            isinstance(message.get(field), str) for field in ("role", "content")
        ):
            raise ValueError(f"prompt messages need text for 'role' and 'content': {message!r}")
    try:
        text = tokenizer.apply_chat_template(
            list(prompt), add_generation_prompt=True, tokenize=False
        )
    except TemplateError as error:
        raise ValueError(
            f"the chat template of {model.name} refuses this prompt: {error}"
        ) from error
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
