"""What one training text says: requests and answers in turn, for as long as there is room.

A *dialogue* is a generator. It yields the next token, and is sent the likeliest ones after it.
It knows nothing of batches or caches, so many dialogues can share each pass.
"""

import json
import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from random import Random
from typing import Any, NamedTuple

from specbook.api.prompt import Tools, as_request, encode
from specbook.core import Model
from specbook.core.prefix import shared_start

REQUEST_TEMPERATURE = 1.0
REQUEST_TOKENS = 64
"""A request that runs on is ended at the first full stop or line end after this many tokens."""
ANSWER_TEMPERATURES = (0.0, 0.0, 0.5, 0.8)
"""Greedy answers are what a head most often meets, and sampled ones teach it more words."""


class TopK(NamedTuple):
    """The target's likeliest next tokens, best first, and their logits."""

    tokens: list[int]
    logits: list[float]


class NextToken(NamedTuple):
    token: int
    in_answer: bool = False


Dialogue = Generator[NextToken, TopK, None]


@dataclass
class DialogueWriter:
    """Makes dialogues for `target`. With no `prompts` the target writes its own requests.

    `tools` and `chat_template_kwargs` are for those requests. `prompts` are already encoded.
    """

    target: Model
    prompts: Sequence[list[int]] | None
    greedy: bool = False
    tools: Tools | None = None
    chat_template_kwargs: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.prompts is None:
            if self.target.tokenizer is None:
                raise ValueError(f"{self.target.name} has no tokenizer: give it prompts of ids")
            self.before, self.after = _around_a_request(
                self.target, self.tools, self.chat_template_kwargs
            )
            file = files("specbook.training") / "openers.json"
            stored = json.loads(file.read_bytes())
            self.openers = list(chain(*stored["openers"].values()))

    def dialogue(self, number: int, chance: Random) -> Dialogue:
        """Text `number`, without end. Every prompt opens a text before any opens two."""
        while True:
            if self.prompts is None:
                top_k = yield from self._own_request(chance)
            else:
                top_k = yield from _say(self.prompts[number % len(self.prompts)])
                number = chance.randrange(len(self.prompts))
            temperature = 0.0 if self.greedy else chance.choice(ANSWER_TEMPERATURES)
            token = None
            while token not in self.target.eos_token_ids:
                token = _draw(top_k, temperature, chance)
                top_k = yield NextToken(token, in_answer=True)

    def _own_request(self, chance: Random) -> Generator[NextToken, TopK, TopK]:
        tokenizer: Any = self.target.tokenizer
        # The target needs something to read, so an empty opener needs a template before it.
        openers = [each for each in self.openers if each or self.before]
        opener = tokenizer.encode(chance.choice(openers), add_special_tokens=False)
        top_k = yield from _say(self.before + opener)
        for count in range(2 * REQUEST_TOKENS):
            token = _draw(top_k, REQUEST_TEMPERATURE, chance)
            if token in self.target.eos_token_ids:
                break
            top_k = yield NextToken(token)
            if count >= REQUEST_TOKENS and tokenizer.decode([token]).endswith((".", "?", "\n")):
                break
        if self.after:
            top_k = yield from _say(self.after)
        return top_k


def _say(tokens: Sequence[int]) -> Generator[NextToken, TopK, TopK]:
    for token in tokens:
        top_k = yield NextToken(token)
    return top_k


def _draw(top_k: TopK, temperature: float, chance: Random) -> int:
    if temperature == 0:
        return top_k.tokens[0]
    best = top_k.logits[0]
    weights = [math.exp((logit - best) / temperature) for logit in top_k.logits]
    return chance.choices(top_k.tokens, weights)[0]


def _around_a_request(
    target: Model, tools: Tools | None, kwargs: Mapping[str, Any] | None
) -> tuple[list[int], list[int]]:
    """The tokens that the chat template puts before and after the user's words."""
    # These come first, because `encode` refuses tools for a target that cannot chat.
    one = encode(target, as_request(target, "one"), tools=tools, chat_template_kwargs=kwargs)
    other = encode(target, as_request(target, "two"), tools=tools, chat_template_kwargs=kwargs)
    if isinstance(as_request(target, "a"), str):
        return target.tokenizer.encode(""), []  # type: ignore[union-attr]
    before = shared_start([one, other])
    after = shared_start([one[::-1], other[::-1]])
    return one[:before], one[len(one) - after :]
