"""Growing a draft of fixed shape on a GPU, without the host ever seeing a guess. See chapter 12.

The shape settles every size and mask in advance, so the host can queue all the levels, and the
verifying pass behind them, while the device is still working on the first.
"""

import torch
from torch import Tensor

from specbook.core.draft import ROOT, Draft
from specbook.core.growth import Level, Plan
from specbook.core.row import Row
from specbook.gpu.transfer import OnDevice


class FixedGrowth:
    """The first `depth` levels of a plan that `is_fixed`, to follow `row.tokens`."""

    def __init__(self, row: Row, plan: Plan, depth: int) -> None:
        self.row, self.children = row, plan.children[: max(depth, 0)]
        self.tokens: list[Tensor] = []
        self.parents: list[int] = []
        self.probs: list[Tensor | None] = []
        self.level: Level | None = Level() if self.children else None

    def extend(self, logits: Tensor) -> None:
        """Add a level, given the `logits` [frontier, vocab] after the last one."""
        above, vocab_size = logits.shape
        count = min(self.children[len(self.tokens)], vocab_size)
        if self.row.call.sampling.greedy:
            tokens = logits.argmax(-1) if count == 1 else logits.topk(count).indices
            self.probs += [None] * (above * count)
        else:
            tokens = self._sample(logits, count)
        self.tokens.append(tokens.flatten())

        places = [place for place in range(-above, 0) for _ in range(count)]
        self.parents += [max(len(self.parents) + place, ROOT) for place in places]
        depth = len(self.tokens)
        is_done = depth == len(self.children)
        self.level = None if is_done else Level(depth, OnDevice(self.tokens[-1]), places, paths=())

    def draft(self) -> Draft:
        if not self.tokens:
            return Draft()
        return Draft(OnDevice(torch.cat(self.tokens)), tuple(self.parents), tuple(self.probs))

    def _sample(self, logits: Tensor, count: int) -> Tensor:
        """`count` draws [frontier, count] without replacement after each of `logits`."""
        # It is too late to withdraw a guess, so even a broken draft must give a distribution.
        probs = undrawn = self.row.call.sampling.shaped(logits.nan_to_num())
        tokens, drawn_from = [], []
        for _ in range(count):
            total = undrawn.sum(-1, keepdim=True)
            # If top-k has left no new token, repeat one. That wastes a node, and stays exact.
            drawn_from.append((undrawn / total).where(total > 0, probs))
            tokens.append(self.row.chance.categorical_each(drawn_from[-1]))
            undrawn = undrawn.scatter(1, tokens[-1][:, None], 0.0)
        self.probs += [each[parent] for parent in range(len(logits)) for each in drawn_from]
        return torch.stack(tokens, dim=1)
