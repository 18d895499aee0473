"""A toy model that looks its probabilities up, for exact tests and hand-sized examples.

It reads the text from the cache, through the mask, as a real model does. So a wrong rollback, mask
or position changes its answer. It computes in float64.
"""

import random
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import compress
from typing import Any, Self

import torch
from torch import Tensor

from specbook.core import Cache, Layout, Model
from specbook.core.arguments import whole_number

Lookup = Callable[[tuple[int, ...]], Sequence[float] | Tensor]


class TableModel(Model):
    """A model given by its next-token probabilities.

    Args:
        table: Probabilities [vocab] that hold after any text; or [vocab, vocab], with a row for
            each last token; or a function from the whole text to probabilities [vocab].
        context_length: The longest text that it can handle.
        eos_token_ids: The tokens with which it ends a text.
        tokenizer: Gives its tokens a text, if they need one.
    """

    def __init__(
        self,
        table: Sequence[float] | Sequence[Sequence[float]] | Tensor | Lookup,
        *,
        context_length: int = 1024,
        eos_token_ids: Sequence[int] = (),
        tokenizer: Any = None,
    ) -> None:
        self.lookup = table if callable(table) else _lookup_in(table)
        super().__init__(
            name="table model",
            vocab_size=len(self.probs_after([0])),
            context_length=context_length,
            eos_token_ids=tuple(eos_token_ids),
            tokenizer=tokenizer,
            device=torch.device("cpu"),
            dtype=torch.float64,
        )

    @classmethod
    def random(cls, vocab_size: int, seed: int, **options: Any) -> Self:
        """A model with different random probabilities after every possible text."""
        whole_number("vocab_size", vocab_size, at_least=1)

        @cache
        def lookup(text: tuple[int, ...]) -> list[float]:
            draws = random.Random(f"{seed} {text}")
            weights = [draws.expovariate(1) for _ in range(vocab_size)]
            total = sum(weights)
            return [weight / total for weight in weights]

        return cls(lookup, **options)

    def probs_after(self, text: Sequence[int]) -> Tensor:
        """The probabilities [vocab] of the token after `text`, straight from the table."""
        return torch.as_tensor(self.lookup(tuple(text)), dtype=torch.float64)

    def compute(
        self, tokens: Tensor, layout: Layout, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        # A token's key is its position, and its value is its id.
        keys = layout.positions[:, None, :, None]
        values = tokens[:, None, :, None]
        positions, ids = cache.write(0, keys, values, layout)
        rows = []
        for row, row_mask in enumerate(layout.mask[:, 0].tolist()):
            row_positions = positions[row, 0, :, 0].tolist()
            row_ids = ids[row, 0, :, 0].tolist()
            probs = [self._probs_seeing(row_positions, row_ids, visible) for visible in row_mask]
            rows.append(torch.stack(probs))
        logits = torch.stack(rows).log()
        return logits[:, -scored:], logits

    def _probs_seeing(self, positions: list[int], ids: list[int], visible: list[bool]) -> Tensor:
        """The probabilities [vocab] after the `visible` slots, which must spell a text in order."""
        seen_positions = list(compress(positions, visible))
        if seen_positions != list(range(len(seen_positions))):
            raise RuntimeError(f"the cache shows positions out of order: {seen_positions}")
        return self.probs_after(list(compress(ids, visible)))

    def fingerprint(self) -> Hashable:
        return None  # Its cache holds only the text, which no change of the table can outdate.


def _lookup_in(table: Sequence[float] | Sequence[Sequence[float]] | Tensor) -> Lookup:
    probs = torch.as_tensor(table, dtype=torch.float64)
    if probs.ndim not in (1, 2) or len(set(probs.shape)) != 1:
        raise ValueError(f"table must be [vocab] or [vocab, vocab], not {list(probs.shape)}")
    if not ((probs >= 0).all() and ((probs.sum(-1) - 1).abs() < 1e-6).all()):
        raise ValueError("table must hold probabilities that add up to 1 in each row")
    return lambda text: probs if probs.ndim == 1 else probs[text[-1]]
