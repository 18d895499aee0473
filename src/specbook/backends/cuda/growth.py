"""Growing a draft of fixed shape on a GPU, without the host ever seeing a guess. See chapter 12.

The shape settles every size and mask in advance, so the host can queue all the levels, and the
verifying pass behind them, while the device is still working on the first.
"""

from typing import Any

import torch
from torch import Tensor

from specbook.backends.cuda.draws import draw_tokens
from specbook.backends.cuda.transfer import UnreadIds
from specbook.core import ROOT, Draft, Growth, Level, Plan, Row


def growth_on_device(row: Row, plan: Plan, depth: int) -> Growth:
    """A shape that follows the guesses needs the host to see them."""
    return FixedGrowth(row, plan, depth) if plan.is_fixed else Growth(row, plan, depth)


class FixedGrowth(Growth):
    """The first `depth` levels of a plan that `is_fixed`."""

    def __init__(self, row: Row, plan: Plan, depth: int) -> None:
        super().__init__(row, plan, depth)
        self.tokens: list[Tensor] = []
        self.parents: list[int] = []
        self.probs: list[Tensor | None] = []

    def extend(self, logits: Tensor) -> None:
        above, vocab_size = logits.shape
        count = min(self.plan.children[len(self.tokens)], vocab_size)
        if self.row.sampling.greedy:
            tokens = logits.argmax(-1) if count == 1 else logits.topk(count).indices
            self.probs += [None] * (above * count)
        else:
            tokens = self._sample(logits, count)
        self.tokens.append(tokens.flatten())

        places = [place for place in range(-above, 0) for _ in range(count)]
        self.parents += [max(len(self.parents) + place, ROOT) for place in places]
        if len(self.tokens) < self.depth:
            self.level = Level(len(self.tokens), UnreadIds(self.tokens[-1]), places, paths=())
        else:
            guesses: Any = UnreadIds(torch.cat(self.tokens))
            self.level = None
            self.draft = Draft(guesses, tuple(self.parents), tuple(self.probs))

    def _sample(self, logits: Tensor, count: int) -> Tensor:
        """`count` draws [frontier, count] without replacement after each of `logits`."""
        # It is too late to withdraw a guess, so even a broken draft must give a distribution.
        probs = self.row.sampling.shaped(logits.nan_to_num())
        undrawn = probs
        tokens = []
        drawn_from = []
        for _ in range(count):
            total = undrawn.sum(-1, keepdim=True)
            # If top-k has left no new token, repeat one. That wastes a node, and stays exact.
            drawn_from.append((undrawn / total).where(total > 0, probs))
            tokens.append(draw_tokens(self.row.chance, drawn_from[-1]))
            undrawn = undrawn.scatter(1, tokens[-1][:, None], 0.0)
        self.probs += [each[parent] for parent in range(len(logits)) for each in drawn_from]
        return torch.stack(tokens, dim=1)
