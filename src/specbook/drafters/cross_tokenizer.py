"""Drafting with a model that has another tokenizer (Timor et al., 2025, arXiv 2502.05202).

The target's tokens become text, the draft model continues it, and its words become the target's
tokens again. Those are chosen and not sampled, so the usual rules keep the output exact, however
badly the translation goes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from specbook.core import Cache, Draft, Drafter, Model, Output, Row, require_model
from specbook.core.arguments import draft_size, real_number
from specbook.core.prefix import Reading, shared_start
from specbook.core.sampling import usable
from specbook.core.stopping import HALF_A_CHARACTER, plain_text
from specbook.drafters.growing import USUAL_NODES

LONGEST_TEXT = 4096
"""The most tokens that the draft model reads. They are all translated afresh in each round."""
CONTEXT_TOKENS = 8
"""How much text to put before new words, so that a tokenizer treats them as a continuation."""


@dataclass
class Translation(Reading):
    """The draft model's reading, in its own `tokens`, of the target's text from `start` on."""

    start: int = 0


class CrossTokenizerDrafter(Drafter):
    """Lets a small model of any family write a few tokens ahead.

    Args:
        draft: The small model. It and the target both need a tokenizer.
        k: How many of its own tokens it writes. None writes up to five, and stops on doubt.
        min_confidence: As for `ModelDrafter`.
    """

    def __init__(self, draft: Model, k: int | None = None, *, min_confidence: float = 0.35) -> None:
        require_model("draft", draft)
        self.draft = draft
        self.k = None if k is None else draft_size("k", k)
        self.min_confidence = real_number("min_confidence", min_confidence, at_most=1)
        self.depth = USUAL_NODES if self.k is None else self.k
        self.max_nodes = 2 * self.depth  # The target may need more tokens for the same words.
        self.capacity = min(draft.context_length, LONGEST_TEXT)
        if self.depth > self.capacity // 2:
            raise ValueError(f"k is {self.depth}, which leaves {draft.name} no room for the text")

    def check(self, target: Model) -> None:
        for model in (self.draft, target):
            if model.tokenizer is None:
                raise ValueError(f"drafting through text needs a tokenizer for {model.name}")

    def start(self, row: Row, prompt_pass: Output) -> None:
        reading = Translation(self.draft, Cache(self.capacity))
        row.state[self] = reading
        if row.call.prefixes:
            reading.tokens = self._translate(row, reading)
            row.call.prefixes.resume("translation", reading, self.draft.fingerprint())

    def propose(self, row: Row, budget: int) -> Draft:
        target = row.call.target
        reading = row.state[self]
        before = _decode(target, row.tokens[-CONTEXT_TOKENS:])
        if budget < 1 or before.endswith(HALF_A_CHARACTER):  # Let the target finish the character.
            return Draft()
        text = self._translate(row, reading)
        if not text:
            return Draft()

        written = self._write(reading, text, min(self.depth, budget))
        words = _words_after(self.draft, text[-CONTEXT_TOKENS:], written)
        guesses = tokens_after(target, before, words)[: min(budget, self.max_nodes)]
        if any(guess >= target.vocab_size for guess in guesses):
            return Draft()
        return Draft.chain(guesses)

    def _translate(self, row: Row, reading: Translation) -> list[int]:
        """The text in the draft model's tokens. If they would not fit, it drops the older half."""
        tokenizer: Any = self.draft.tokenizer
        while True:
            text = _decode(row.call.target, row.tokens[reading.start :])
            tokens = tokenizer.encode(text, verbose=False)
            if len(tokens) + self.depth <= self.capacity or reading.start >= len(row.tokens):
                return [token for token in tokens if token < self.draft.vocab_size]
            reading.start += (len(row.tokens) - reading.start + 1) // 2

    def _write(self, reading: Translation, text: list[int], count: int) -> list[int]:
        """Up to `count` of the draft model's favourite tokens, to follow `text`."""
        # New letters can change how the last word is split, so compare tokens and not lengths.
        shared = min(shared_start([reading.tokens, text[:-1]]), reading.cache.length())
        reading.cache.rollback(shared)
        reading.tokens = text[:shared]

        unread = text[shared:]
        written = []
        confidence = 1.0
        for _ in range(count):
            logits = self.draft.forward(unread, reading.cache, scored=1).logits[0]
            reading.tokens += unread
            probability, favourite = usable(logits).softmax(-1).max(0)
            token = int(favourite)
            if token in self.draft.eos_token_ids:
                break
            written.append(token)
            unread = [token]
            confidence *= float(probability)
            if self.k is None and confidence < self.min_confidence:
                break
        return written

    def __repr__(self) -> str:
        return f"CrossTokenizerDrafter({self.draft.name}, k={self.k})"


def _words_after(model: Model, context: list[int], tokens: list[int]) -> str:
    """The whole characters that `tokens` add to the text of `context`."""
    known = _decode(model, context)
    words = _decode(model, context + tokens)[len(known) :]
    return words.partition(HALF_A_CHARACTER)[0]


def tokens_after(model: Model, before: str, words: str) -> list[int]:
    """The tokens in which `model` would write `words`, having already written `before`."""
    tokenizer: Any = model.tokenizer
    # Alone, the words may gain a leading space. After `before`, they may fuse with its last token,
    # which is too late to change. A line end fuses with hardly anything.
    for context in (before, "\n"):
        old = tokenizer.encode(context, add_special_tokens=False)
        both = tokenizer.encode(context + words, add_special_tokens=False)
        if both[: len(old)] == old:
            return both[len(old) :]
    return []


def _decode(model: Model, tokens: Sequence[int]) -> str:
    assert model.tokenizer is not None
    return plain_text(model.tokenizer, tokens)
