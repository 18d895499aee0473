"""Speculative decoding for the draft model itself. It serves the cascade.

Each pass of the draft model also reads a few cheap guesses at what it will be asked about next.
When they are right, the answer is already there. The logits are the same either way.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from specbook.core import Cache, Model
from specbook.core.prefix import Reading, shared_start
from specbook.drafters.ngram import NGramIndex
from specbook.heads.mtp import MTPHead
from specbook.heads.runner import HeadRunner

TRUSTED_MATCH = 2
"""Lookup makes the guesses if it has a match this long. Otherwise the head does."""
HEAD_GUESSES = 3
HEAD_CONFIDENCE = 0.4
"""The head takes another step only while its guesses so far are this likely to be all right."""


class ReadAhead(Reading):
    """One line of `tokens` as `draft` has read it, with up to `capacity` of them.

    Attributes:
        hidden: Its state [width] at each of them, for the head to read.
        logits: Its logits [vocab] after the tokens of its last pass, by the length of the line.
    """

    def __init__(self, draft: Model, head: HeadRunner[MTPHead] | None, capacity: int) -> None:
        self.hidden: list[Tensor] = []
        super().__init__(draft, Cache(capacity), states=[self.hidden])
        self.draft = draft
        self.head = head
        self.head_cache = Cache(capacity)
        self.index = NGramIndex()
        self.logits: dict[int, Tensor] = {}

    def knows(self, text: list[int]) -> bool:
        """Whether the logits after `text` are there already."""
        return len(text) in self.logits and self.tokens[: len(text)] == text

    def read(self, text: list[int], ahead: int) -> None:
        """One pass over what is new in `text`, and over up to `ahead` guesses after it."""
        kept = self._roll_back_to(text[:-1])
        room = self.draft.context_length - len(text)
        guesses = self._guesses(text, min(ahead, room))
        self.tokens = text + guesses

        output = self.draft.forward(self.tokens[kept:], self.cache, scored=1 + len(guesses))
        self.hidden.extend(output.hidden)
        self.logits = dict(enumerate(output.logits, start=len(text)))

    def _roll_back_to(self, text: list[int]) -> int:
        """Forget all that is not a start of `text`, and return how many tokens are left."""
        kept = min(shared_start([self.tokens, text]), self.cache.length())
        self.cache.rollback(kept)
        del self.hidden[kept:]
        # The head's slot i holds token i + 1, so it keeps one fewer.
        head_kept = min(self.head_cache.length(), max(kept - 1, 0))
        self.head_cache.rollback(head_kept)
        return kept

    def _guesses(self, text: list[int], count: int) -> list[int]:
        length, place = self.index.find(text, len(text))
        if length >= TRUSTED_MATCH:
            return text[place : place + count]
        is_far_behind = len(text) - len(self.hidden) > HEAD_GUESSES
        if self.head is None or not self.hidden or is_far_behind or count < 1:
            return []
        return self._head_guesses(self.head, text, min(count, HEAD_GUESSES))

    def _head_guesses(self, runner: HeadRunner[MTPHead], text: list[int], count: int) -> list[int]:
        head = runner.head

        def step(states: Tensor, following: Sequence[int]) -> Tensor:
            """The state [1, width] that the head guesses after these `states` [tokens, width]."""
            ids = torch.tensor([following], device=states.device)
            joined = head.join(states, self.draft.embed(ids)[0])
            return head.read(joined, self.head_cache)[-1:]

        # It catches up on the draft model's true states, and then goes on with its own.
        read = self.head_cache.length()
        known = len(self.hidden)
        state = step(torch.stack(self.hidden[read:]), text[read + 1 : known + 1])
        for token in text[known + 1 :]:
            state = step(state, [token])

        guesses = []
        confidence = 1.0
        while True:
            probability, place = runner.output(state)[0].softmax(-1).max(0)
            guesses.append(int(head.vocabulary[place]))
            confidence *= float(probability)
            if len(guesses) == count or confidence < HEAD_CONFIDENCE:
                break
            state = step(state, guesses[-1:])
        self.head_cache.rollback(known)
        return guesses
