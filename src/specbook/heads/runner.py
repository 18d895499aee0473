"""A head made ready to draft: on its target's device, with its backend and its output layer."""

import math
from collections.abc import Mapping
from typing import Generic

import torch
from torch import Tensor

from specbook.core import Cache, Input, Layout, Model, Output
from specbook.heads.decoder import AttendingHead
from specbook.heads.file import H
from specbook.heads.identity import Identity


class HeadRunner(Generic[H]):
    """A copy of `head` for drafting with `target`, or an error if it was made for another."""

    def __init__(self, head: H, target: Model) -> None:
        head.identity.require(Identity.of(target), f"the {head.kind} head")
        self.vocab_size = target.vocab_size
        self.launcher = target.launcher.for_head(f"The {head.kind} head")
        self.head, self.output = head.for_drafting(target)

    def logits(self, states: Tensor) -> Tensor:
        """From guessed `states` [..., width] to logits [..., vocab] in the target's ids.

        A token outside the head's vocabulary gets probability 0. The rule then never has to judge
        it, and can still draw it from the residual, so the text stays exact.
        """
        logits = states.new_full((*states.shape[:-1], self.vocab_size), -torch.inf)
        return logits.index_copy_(-1, self.head.vocabulary, self.output(states))

    def read(self, inputs: Mapping[int, Input], cache: Cache) -> dict[int, Output]:
        """One pass of a head with attention, over each row's joined vectors."""
        return self.launcher.run(self.compute, inputs, cache, self.head.window or math.inf)

    def compute(
        self, x: Tensor, layout: Layout, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        """As `Model.compute`, from joined vectors [rows, tokens, ...] in place of tokens."""
        assert isinstance(self.head, AttendingHead)
        states = self.head.decode(x, layout, cache)
        logits = self.logits(self.head.finish(states[:, -scored:]))
        return logits, states
