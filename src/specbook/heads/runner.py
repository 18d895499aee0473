"""A head made ready to draft: on its target's device, with its target's kernel and output layer."""

import copy
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from specbook.core.cache import Cache
from specbook.core.layout import Layout, left_padded
from specbook.core.model import Model, Output
from specbook.gpu.static_cache import FixedShapes
from specbook.heads.decoder import DecoderHead
from specbook.heads.head import Head
from specbook.heads.identity import Identity
from specbook.kernels.linear import use_tuned_kernel

H = TypeVar("H", bound=Head)


class Mounted(Generic[H]):
    """A copy of `head` for drafting with `target`, or an error if it was made for another."""

    def __init__(self, head: H, target: Model) -> None:
        head.identity.require(Identity.of(target), f"the {head.kind} head")
        self.vocab_size = target.vocab_size
        self.dtype = torch.promote_types(target.dtype, torch.float32)
        parts = nn.ModuleList([copy.deepcopy(head), head.output_layer(target)])
        parts.to(target.device, self.dtype).requires_grad_(False)
        if target.kernel == "tuned":
            use_tuned_kernel(parts)
        self.head: H
        self.head, self.output = parts  # type: ignore[assignment]
        self.graphs = None
        if getattr(target, "graphs", None):
            self.graphs = FixedShapes(f"The {head.kind} head", layers=1)

    def logits(self, states: Tensor) -> Tensor:
        """From guessed `states` [..., width] to logits [..., vocab] in the target's ids.

        A token outside the head's vocabulary gets probability 0. The rule then never has to judge
        it, and can still draw it from the residual, so the text stays exact.
        """
        logits = states.new_full((*states.shape[:-1], self.vocab_size), -torch.inf)
        return logits.index_copy_(-1, self.head.vocabulary, self.output(states))

    def read(
        self,
        joined: Mapping[int, Tensor],
        parents: Mapping[int, Sequence[int]],
        cache: Cache,
        scored: int,
    ) -> dict[int, Output]:
        """One pass of a decoder head over each row's `joined` vectors [tokens, width].

        Returns, for up to `scored` tokens at the end of each row, the logits and guessed states.
        """
        x = left_padded(joined)
        with cache.extending(parents, x.device) as layout:
            if self.graphs:
                logits, states = self.graphs.run(self.eager_pass, x, layout, cache, scored)
            else:
                logits, states = self.eager_pass(x, layout, cache, scored)
        ends = {
            row: (row - min(joined), slice(-min(scored, len(fed)), None))
            for row, fed in joined.items()
        }
        return {row: Output(logits[end], states[end]) for row, end in ends.items()}

    def eager_pass(
        self, x: Tensor, layout: Layout, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(self.head, DecoderHead)
        states = self.head.decode(x, layout, cache)
        return self.logits(states[:, -scored:]), states
