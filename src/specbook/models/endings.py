"""What a checkpoint says about how its texts end. Three of its files may each say something."""

import logging
from typing import Any

from specbook.core import Model
from specbook.core.arguments import as_list
from specbook.core.stopping import special_tokens

UNUSED_SETTINGS = (
    *("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias"),
    *("forced_bos_token_id", "forced_eos_token_id", "no_repeat_ngram_size"),
    *("min_length", "min_new_tokens", "repetition_penalty"),
)
"""Generation settings that change even a greedy text in `transformers`, and that we never use."""

notices = logging.getLogger("specbook")


def set_endings(model: Model, settings: Any, config: Any) -> None:
    """Give `model` the end tokens and stop strings of its generation `settings` and `config`."""
    tokenizer = model.tokenizer
    declared = [as_list(getattr(each, "eos_token_id", None)) for each in (settings, config)]
    ends = declared[0] or declared[1]
    if tokenizer is not None:
        # A chat model's end of turn is often in only one of the files. But a config may also
        # carry its class's default id, which can be a common word: so only special tokens count.
        special = special_tokens(tokenizer)
        others = [*declared[1], *as_list(getattr(tokenizer, "eos_token_id", None))]
        ends = ends + [token for token in others if token in special and token < model.vocab_size]
    model.eos_token_ids = tuple(dict.fromkeys(ends))
    model.stop_strings = tuple(filter(None, as_list(getattr(settings, "stop_strings", None))))

    values = {name: getattr(settings, name, None) for name in UNUSED_SETTINGS}
    if unused := [
        f"{n}={value}"
        for n, value in values.items()
        if value and (n, value) != ("repetition_penalty", 1)
    ]:
        notices.warning(
            "%s comes with %.200s, which specbook does not apply.", model.name, ", ".join(unused)
        )
