"""Simulating a drafter that samples, on a sampled answer that is already written.

In a real round the guess comes first, and the token follows from it. We know the token, so we ask
the reverse: given that the target wrote y, what was the guess? It was y, and was kept, with
probability min(p(y), q(y)) / p(y). Otherwise it was rejected, and rejected guesses come from where
q exceeds p. Guesses drawn in this way make rounds with just the distribution of real ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from specbook.core import Sampling
from specbook.core.acceptance import residual
from specbook.core.chance import SeededChance


class Hindsight(SeededChance):
    """Draws guesses for a `text` whose last tokens came from `target_probs` [tokens, vocab]."""

    def __init__(self, text: list[int], target_probs: Tensor, seed: int) -> None:
        super().__init__(seed)
        self.text = text
        self.target_probs = target_probs
        self.wanted: tuple[int, Tensor] | None = None

    def guess_after(self, history: Sequence[int]) -> None:
        """The next draws are siblings that follow `history`. Off the text, they are free."""
        place = len(history) - len(self.text)  # Counted from the end.
        is_on_text = place < 0 and self.text[:place] == list(history)
        self.wanted = (self.text[place], self.target_probs[place]) if is_on_text else None

    def categorical(self, probs: Tensor) -> int:
        if self.wanted is None:
            return super().categorical(probs)
        token, target_probs = self.wanted
        target_probs = target_probs.to(probs)
        if self.bernoulli(float(probs[token] / target_probs[token])):
            self.wanted = None  # No later sibling is judged.
            return token
        self.wanted = token, residual(target_probs, probs)  # What the next sibling is judged by.
        return super().categorical(residual(probs, target_probs))


@dataclass(frozen=True)
class WatchedSampling(Sampling):
    """Tells `watcher` which node a drafter is about to draw children for."""

    watcher: Callable[[Sequence[int]], object] = len

    def for_guess(self, logits: Tensor, history: Sequence[int]) -> Tensor:
        self.watcher(history)
        return super().for_guess(logits, history)
