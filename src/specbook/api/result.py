"""A finished text, and the statistics of how it was written."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from specbook.api.view import as_html
from specbook.core import Round
from specbook.core.stopping import FinishReason

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer


@dataclass(frozen=True, repr=False)
class Result:
    """What `generate` returns. In a notebook it shows itself as coloured text.

    Attributes:
        rounds: One record for each pass of the target, the prefill first.
    """

    rounds: list[Round]
    tokenizer: "Tokenizer | None" = field(default=None, compare=False)

    @property
    def tokens(self) -> list[int]:
        """The new tokens, the end token included."""
        return [token for record in self.rounds for token in record.tokens]

    @property
    def text(self) -> str:
        """The new text, without special tokens or the stop string. Empty with no tokenizer."""
        return "".join(record.text for record in self.rounds)

    @property
    def logprobs(self) -> list[float] | None:
        """Each new token's log-probability before any sampling setting. None unless asked for."""
        if any(record.logprobs is None for record in self.rounds):
            return None
        return [each for record in self.rounds for each in record.logprobs or ()]

    @property
    def finish_reason(self) -> FinishReason:
        """`"stop"` at an end token or a stop string; `"length"` at the limit or a full context."""
        if self.rounds and self.rounds[-1].finish_reason == "stop":
            return "stop"
        return "length"

    @property
    def drafted(self) -> int:
        """How many guesses were made."""
        return sum(record.drafted for record in self.rounds)

    @property
    def examined(self) -> int:
        """How many positions had a guess judged. Guesses after a rejection never are."""
        return sum(record.examined for record in self.rounds)

    @property
    def accepted(self) -> int:
        """How many guesses were kept."""
        return sum(record.accepted for record in self.rounds)

    @property
    def acceptance_rate(self) -> float:
        """Accepted over examined: the estimate of α. NaN if no guess was examined."""
        return self.accepted / self.examined if self.examined else math.nan

    @property
    def draft_yield(self) -> float:
        """Accepted over drafted: the share of the drafter's work that was used. NaN if none."""
        return self.accepted / self.drafted if self.drafted else math.nan

    @property
    def tokens_per_round(self) -> float:
        """Tokens emitted for each pass of the target, the prefill included."""
        return len(self.tokens) / len(self.rounds) if self.rounds else 0.0

    def __repr__(self) -> str:
        content = f"tokens={self.tokens}" if self.tokenizer is None else f"text={self.text!r}"
        return f"Result({content}, finish_reason={self.finish_reason!r}, {len(self.rounds)} rounds)"

    def _repr_html_(self) -> str:
        return as_html(self.rounds, self.tokenizer)
