"""Growing a draft a level at a time, from anything that returns logits. Chapter 8 builds it.

It knows which guesses are worth a place, and nothing of the network that scores them. One rule
keeps every shape exact under sampling: a node's place in the draft is decided by its *value*, and
its value is fixed before its token is drawn.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from specbook.core.draft import ROOT, Draft
from specbook.core.plan import Level, Path, Plan
from specbook.core.row import Row
from specbook.core.sampling import BAD_LOGITS, widened

Scorer = Callable[[Mapping[Row, Level]], Mapping[Row, Tensor]]
"""One draft pass: for each row, the logits [nodes, vocab] after each node of its level."""


def grow(score: Scorer, growths: Mapping[Row, "Growth"]) -> list[Draft]:
    """Finish each row's draft. The rows share one call of `score` a level."""
    while True:
        levels = {row: growth.level for row, growth in growths.items() if growth.level}
        if not levels:
            return [growth.draft for growth in growths.values()]
        for row, logits in score(levels).items():
            growths[row].extend(logits)


@dataclass(frozen=True, eq=False)
class Node:
    """A guess. `value` estimates the chance that it, and every guess above it, is right.

    Attributes:
        probs: The distribution [vocab] that it was drawn from, or None if it was chosen.
        all_first: Whether it and each of its ancestors is the first child of its parent.
    """

    path: Path
    value: float
    probs: Tensor | None = None
    all_first: bool = True


class Growth:
    """A `draft` to follow `row.tokens`, at most `depth` deep, whose shape follows its values.

    Attributes:
        kept: The best nodes so far, best first.
        frontier: The nodes of the newest level that are to get children.
        level: The frontier as a scorer sees it, or None once the draft is done.
    """

    def __init__(self, row: Row, plan: Plan, depth: int) -> None:
        self.row = row
        self.plan = plan
        self.depth = min(depth, len(plan.children))
        self.kept: list[Node] = []
        self.frontier = [Node(path=(), value=1.0)]
        self.level: Level | None = Level() if self.depth > 0 else None
        self.draft = Draft()

    def extend(self, logits: Tensor) -> None:
        """Add a level, given the `logits` [frontier, vocab] after the last one."""
        plan = self.plan
        parents = self.frontier
        depth = len(parents[0].path) + 1
        children: list[Node] = []
        for parent, after_parent in zip(parents, logits, strict=True):
            children += children_of(parent, after_parent, self.row, plan.children[depth - 1])

        # The sort is stable and no node outranks its parent, so parents stay before children.
        ranked = sorted(self.kept + children, key=self._priority, reverse=True)
        self.kept = ranked[: plan.nodes]
        # The node in the last place is not extended: its children could never be kept.
        extendable = [node for node in ranked[: plan.nodes - 1] if node in children]
        self.frontier = extendable[: plan.width]

        is_promising = any(node.value >= plan.min_confidence for node in self.frontier)
        if depth < self.depth and is_promising:
            self.level = _level_of(self.frontier, parents)
        else:
            self.level = None
            self.draft = draft_of(self.kept)

    def _priority(self, node: Node) -> tuple[bool, float]:
        is_reserved = self.plan.full_depth and node.all_first
        return is_reserved, node.value


def _level_of(nodes: Sequence[Node], above: Sequence[Node]) -> Level:
    """`nodes` as a scorer sees them. Their parents are among those `above`."""
    places = {parent.path: place - len(above) for place, parent in enumerate(above)}
    return Level(
        depth=len(nodes[0].path),
        tokens=[node.path[-1] for node in nodes],
        parents=[places[node.path[:-1]] for node in nodes],
        paths=[node.path for node in nodes],
    )


def draft_of(nodes: Sequence[Node]) -> Draft:
    """The draft made of `nodes`, in which parents come before their children."""
    numbers = {node.path: number for number, node in enumerate(nodes)}
    numbers[()] = ROOT
    return Draft.tree(
        tokens=[node.path[-1] for node in nodes],
        parents=[numbers[node.path[:-1]] for node in nodes],
        probs=[node.probs for node in nodes],
    )


def children_of(parent: Node, logits: Tensor, row: Row, count: int) -> list[Node]:
    """Up to `count` different guesses to follow `parent`, given the `logits` [vocab] after it.

    The j-th is valued by the j-th highest probability, whichever token it turns out to be.
    """
    undrawn = _draft_probs(parent, logits, row)
    if undrawn is None:
        return []
    top = undrawn.topk(min(count, len(undrawn)))
    favourites = top.indices.tolist()

    children = []
    for rank, probability in enumerate(top.values.tolist()):
        if probability == 0:
            break
        if row.sampling.greedy:
            drawn_from = None
            token = favourites[rank]
        else:  # Siblings are drawn without replacement.
            drawn_from = undrawn / undrawn.sum()
            token = row.chance.categorical(drawn_from)
            undrawn[token] = 0
        path = (*parent.path, token)
        all_first = parent.all_first and rank == 0
        children.append(Node(path, parent.value * probability, drawn_from, all_first))
    return children


def _draft_probs(parent: Node, logits: Tensor, row: Row) -> Tensor | None:
    """The draft's distribution [vocab] after `parent`, or None if nothing can follow it."""
    best = float(logits.max())
    if best == -math.inf:  # It thinks only of tokens that the target lacks.
        return None
    if not math.isfinite(best):
        raise FloatingPointError(BAD_LOGITS)

    sampling = row.sampling
    text = [*row.tokens, *parent.path]
    if sampling.reads_history:
        processors = sampling.stateless_processors
        if processors and row.stopper.would_stop(parent.path):
            return None  # A constraint need not have an answer for what follows the end.
        logits = sampling.processed(widened(logits), text, processors)
        if not math.isfinite(logits.max()):  # The constraint allows no token that the draft knows.
            return None

    if sampling.greedy:  # Its one-hot probabilities would hide the runners-up.
        return logits.softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    return sampling.for_guess(logits, text)
