"""The record of one pass of the target. Statistics, streams and pictures are made from these."""

from dataclasses import dataclass

from specbook.core.draft import ROOT
from specbook.core.stopping import FinishReason


@dataclass(frozen=True)
class Round:
    """One pass of the target, and what came of it. The first round is the prefill.

    Attributes:
        guesses: The draft's tokens.
        parents: The guess that each guess follows, or -1.
        path: The guesses that became part of the text, as indices into `guesses`.
        tokens: The tokens emitted: those guesses, then the target's own unless the text ended.
        pieces: The text that each of `tokens` added. It is empty while a character or a possible
            stop string is incomplete.
        finish_reason: Why the text ended here, or None if it goes on.
        logprobs: The target's log-probability of each of `tokens`, if they were asked for.
    """

    guesses: tuple[int, ...]
    parents: tuple[int, ...]
    path: tuple[int, ...]
    tokens: tuple[int, ...]
    pieces: tuple[str, ...]
    finish_reason: FinishReason | None
    logprobs: tuple[float, ...] | None = None

    @property
    def text(self) -> str:
        """The text that this round added."""
        return "".join(self.pieces)

    @property
    def rejected(self) -> tuple[int, ...]:
        """The guesses that the target's own token replaced, as indices into `guesses`."""
        if self.emitted == self.accepted:
            return ()
        last_kept = self.path[-1] if self.path else ROOT
        return tuple(node for node, parent in enumerate(self.parents) if parent == last_kept)

    @property
    def drafted(self) -> int:
        """How many guesses were made."""
        return len(self.guesses)

    @property
    def examined(self) -> int:
        """How many positions had a guess judged. Guesses after a rejection never are."""
        return self.accepted + 1 if self.rejected else self.accepted

    @property
    def accepted(self) -> int:
        """How many guesses were kept."""
        return len(self.path)

    @property
    def emitted(self) -> int:
        """How many tokens the text gained."""
        return len(self.tokens)
