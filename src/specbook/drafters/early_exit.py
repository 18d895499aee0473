"""Drafting with the target's own first layers. Chapter 9 builds it.

The draft has no weights and no cache of its own. It writes into the target's cache, and keeps its
states, so that the verifying pass runs only the layers that the draft did not.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from specbook.core import Cache, Draft, Drafter, Feed, Level, Model, Plan, Row, as_chain
from specbook.core.arguments import draft_size, real_number, whole_number
from specbook.core.growth import Growth, grow
from specbook.drafters.growing import USUAL_NODES
from specbook.models.llama import Llama

Adapter = Callable[[Tensor], Tensor]
"""From states at the exit [..., width] to a guess at those after the final norm [..., width]."""


class EarlyExitDrafter(Drafter):
    """Leaves the target after its first `layers` layers, and guesses from the state there.

    Args:
        layers: How many layers draft. None is half of them.
        k: How many guesses to make each round. None makes up to five, and stops on doubt.
        adapter: Translates the exit's states for the output layer, as `train_exit_adapter` teaches
            it to. None is the target's final norm alone.
        min_confidence: As for `ModelDrafter`.
    """

    def __init__(
        self,
        layers: int | None = None,
        k: int | None = None,
        *,
        adapter: Adapter | None = None,
        min_confidence: float = 0.35,
    ) -> None:
        self.layers = None if layers is None else whole_number("layers", layers, at_least=1)
        self.k = None if k is None else draft_size("k", k)
        if not (adapter is None or callable(adapter)):
            raise ValueError(f"adapter must be a function or module, not {type(adapter).__name__}")
        self.adapter = adapter
        min_confidence = real_number("min_confidence", min_confidence, at_most=1)
        if self.k is None:
            self.plan = Plan.chain(USUAL_NODES, min_confidence)
        else:
            self.plan = Plan.chain(self.k)
        self.max_nodes = self.plan.nodes

    def check(self, target: Model) -> None:
        exit_of(target, self.layers)

    def propose(self, row: Row, budget: int) -> Draft:
        target, layers = exit_of(row.call.target, self.layers)
        adapter = self.adapter or target.final_norm
        cache = row.call.cache
        length = cache.length(row.index)
        states = []  # At the exit, [1, width] for each token that the first layers have read.

        def read(token: int) -> Tensor:
            states.append(read_shallow(target, layers, [token], cache, row.index))
            return states[-1]

        def score(levels: Mapping[Row, Level]) -> dict[Row, Tensor]:
            guesses = levels[row].tokens
            newest = guesses[-1] if guesses else row.tokens[-1]
            hidden = adapter(read(newest)).to(target.dtype)
            return {row: target.output(hidden)}

        (draft,) = grow(score, {row: Growth(row, self.plan, budget)})

        row.begun = None  # If another exit had begun this round, we have overwritten its keys.
        if draft and not row.call.taps:  # A pass that skipped layers would miss their taps.
            tokens = (row.tokens[-1], *draft.tokens)
            if len(states) < len(tokens):
                read(tokens[-1])
            parents = list(as_chain(len(tokens)))
            row.begun = Feed(tokens, parents, first_layer=layers, states=torch.cat(states))
        cache.rollback(length, row.index)  # This erases nothing: the keys and values stay.
        return draft

    def __repr__(self) -> str:
        return f"EarlyExitDrafter(layers={self.layers}, k={self.k})"


def exit_of(target: Model, layers: int | None) -> tuple[Llama, int]:
    """`target` and how many of its layers come before the exit, or the reason why it has none."""
    if not isinstance(target, Llama):
        raise ValueError(
            f"early exit runs part of a model, which only our own Llama can do, and {target.name} "
            f"is a {type(target).__name__}"
        )
    total = len(target.blocks)
    if layers is None:
        return target, max(total // 2, 1)
    if whole_number("layers", layers, at_least=1) > total:
        raise ValueError(f"layers is {layers}, but {target.name} has only {total}")
    return target, layers


def read_shallow(
    target: Llama, layers: int, tokens: list[int], cache: Cache, row: int = 0
) -> Tensor:
    """Read `tokens` into `cache` with the first `layers` layers: their states [tokens, width]."""
    x = target.embed(torch.tensor([tokens], device=target.device))
    with cache.extending({row: as_chain(len(tokens))}, target.device) as layout:
        return target.run_layers(x, layout, cache, 0, layers)[0]
