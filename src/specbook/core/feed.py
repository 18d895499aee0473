"""What goes into a pass for one row, and what comes out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class Feed(NamedTuple):
    """One row's part in a pass.

    Attributes:
        tokens, parents, scored, taps: As in `Model.forward`. All the rows tap the same layers.
        first_layer: How many of the model's layers have read these tokens already, as an early
            exit's have. If all the rows agree on it, the pass starts there.
        states: [tokens, width], what came out of those layers.
    """

    tokens: Sequence[int]
    parents: Sequence[int] | None = None
    scored: int | None = None
    taps: tuple[int, ...] = ()
    first_layer: int = 0
    states: Tensor | None = None


@dataclass(frozen=True)
class Output:
    """What a pass returns for one row.

    Attributes:
        logits: [scored, vocab], for the token after each of the last `scored` tokens fed.
        hidden: [tokens, width], every token's state after the model's final norm.
        taps: [tokens, taps * width], the states that entered the tapped layers, if there were any.
    """

    logits: Tensor
    hidden: Tensor
    taps: Tensor | None = None

    def __iter__(self) -> Iterator[Tensor]:
        """`logits, hidden = output` works as it does for the Llama of chapter 2."""
        return iter((self.logits, self.hidden))
