"""A drafter that grows chains or trees from logits: its settings, and the growth that they ask for.

A subclass supplies `scorer`, which runs its network on one level of every row's draft.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import mul

from specbook.core.arguments import real_number, whole_number
from specbook.core.draft import Draft
from specbook.core.drafter import Drafter
from specbook.core.growth import Growing, Growth, Plan, Scorer, grow
from specbook.core.model import Model
from specbook.core.row import Row
from specbook.drafters.node_budget import BUDGETS
from specbook.gpu.growth import FixedGrowth

ADAPTIVE_DEPTH = 5
"""With the target's newest token that makes six, which is one tile with AVX2 or NEON."""
FIXED_DEPTH = 3
"""The default on a GPU. With the newest token it fills a graph of four."""
MOST_NODES = 1024


class GrowingDrafter(Drafter):
    """`ModelDrafter` explains the settings. `nodes` stays None if timing is to decide it."""

    usual_confidence: float

    def __init__(
        self,
        k: int | None,
        width: int | Sequence[int],
        nodes: int | None,
        min_confidence: float | None,
        left_to_us: bool,
    ) -> None:
        self.left_to_us = left_to_us
        min_confidence = self.usual_confidence if min_confidence is None else min_confidence
        self.k = None if k is None else whole_number("k", k, at_least=0)
        self.min_confidence = real_number("min_confidence", min_confidence, at_most=1)
        if isinstance(width, list | tuple):
            self.shape = tuple(whole_number("width", count, at_least=1) for count in width)
            if not self.shape or self.k not in (None, len(self.shape)):
                raise ValueError(f"width must have one number for each of k levels, not {width}")
            self.k, self.width = len(self.shape), max(accumulate(self.shape, mul))
            usual_nodes = sum(accumulate(self.shape, mul))
        else:
            self.shape, self.width = (), whole_number("width", width, at_least=1)
            adaptive_nodes = ADAPTIVE_DEPTH if self.width == 1 else None
            usual_nodes = adaptive_nodes if self.k is None else self.k * self.width
        self.nodes = (
            usual_nodes if nodes is None else whole_number("nodes", nodes, at_least=self.k or 1)
        )
        self.max_nodes = BUDGETS[-1] if self.nodes is None else self.nodes
        if self.width > 1 and self.max_nodes > MOST_NODES:
            raise ValueError(
                f"width makes {self.max_nodes} nodes: set nodes to {MOST_NODES} or less"
            )

    @abstractmethod
    def plan_for(self, target: Model) -> Plan:
        """How its drafts for `target` are grown."""

    @abstractmethod
    def deepest(self, row: Row) -> int:
        """How deep its network can guess after `row.tokens`."""

    @abstractmethod
    def scorer(self, depths: Mapping[Row, int]) -> Scorer:
        """What scores each level of this round's drafts, which go so deep."""

    def propose(self, row: Row, budget: int) -> Draft:
        return GrowingDrafter.propose_rows(self, [row], [budget])[0]

    def propose_rows(self, rows: Sequence[Row], budgets: Sequence[int]) -> list[Draft]:
        call, plan = rows[0].call, self.plan_for(rows[0].call.target)
        depths = {
            row: min(budget, len(plan.children), self.deepest(row))
            for row, budget in zip(rows, budgets, strict=True)
        }
        if max(depths.values()) < 1:
            return [Draft() for _ in rows]
        kind = FixedGrowth if call.on_device and plan.is_fixed else Growth
        growths: dict[Row, Growing] = {row: kind(row, plan, depths[row]) for row in rows}
        return grow(self.scorer({row: n for row, n in depths.items() if n > 0}), growths)

    def plan_with(self, target: Model, nodes: int, width: int) -> Plan:
        if self.left_to_us and target.stays_on_device:
            return Plan.chain(FIXED_DEPTH)  # To stop on doubt, the host would wait at every level.
        if self.k is None:
            return Plan((width,) * nodes, nodes, width, self.min_confidence)
        return Plan(self.shape or (width,) * self.k, nodes, width, full_depth=True)

    def _settings(self) -> str:
        tree = f", width={list(self.shape) or self.width}, nodes={self.nodes}"
        return f"k={self.k}{tree if self.width > 1 else ''}"
