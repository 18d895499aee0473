"""What a checkpoint says about how its texts end. Three of its files may each say something."""

import logging
from typing import Any

from specbook.core import Model
from specbook.core.arguments import as_list
from specbook.core.stopping import special_tokens

UNUSED_SETTINGS = (
    "bad_words_ids",
    "suppress_tokens",
    "begin_suppress_tokens",
    "sequence_bias",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "no_repeat_ngram_size",
    "min_length",
    "min_new_tokens",
    "repetition_penalty",
)
"""Generation settings that change even a greedy text in `transformers`, and that we never use."""

notices = logging.getLogger("specbook")


def set_endings(model: Model, settings: Any, config: Any) -> None:
    """Give `model` the end tokens and stop strings of its generation `settings` and `config`."""
    ends = list(_end_tokens(settings))
    if model.tokenizer is not None:
        # A chat model's end of turn is often in only one of the files. But a config may also
        # carry its class's default id, which can be a common word: so only special tokens count.
        special = special_tokens(model.tokenizer)
        for source in (config, config.get_text_config(), model.tokenizer):
            for token in _end_tokens(source):
                if token in special and token < model.vocab_size:
                    ends.append(token)
    model.eos_token_ids = tuple(dict.fromkeys(ends))

    stop_strings = as_list(getattr(settings, "stop_strings", None))
    model.stop_strings = tuple(string for string in stop_strings if string)
    _say_unused(model.name, settings)


def _end_tokens(source: Any) -> list[int]:
    return as_list(getattr(source, "eos_token_id", None))


def _say_unused(name: str, settings: Any) -> None:
    unused = []
    for setting in UNUSED_SETTINGS:
        value = getattr(settings, setting, None)
        is_neutral = setting == "repetition_penalty" and value == 1
        if value and not is_neutral:
            unused.append(f"{setting}={value}")
    if unused:
        listed = ", ".join(unused)
        notices.warning("%s comes with %.200s, which specbook does not apply.", name, listed)
