"""Growing a draft a level at a time, from anything that returns logits. Chapter 8 builds it.

A chain, a tree of fixed shape and a tree that follows the draft's confidence are three plans for
the same growth. One rule keeps all three exact under sampling: a node's place in the draft is
decided by its *value*, and its value is fixed before its token is drawn.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul
from typing import NamedTuple, Protocol

from torch import Tensor

from specbook.core.draft import ROOT, Draft
from specbook.core.row import Row

Path = tuple[int, ...]
"""The guesses from the root to a node, its own included. The root's path is empty."""


class Level(NamedTuple):
    """The nodes at one `depth` that are to get children. At depth 0 that is the root alone.

    Attributes:
        tokens: Their guesses.
        parents: Each one's place in the level above, counted from its end: -1 is the last.
        paths: Their paths, if the host knows them.
    """

    depth: int = 0
    tokens: Sequence[int] = ()
    parents: Sequence[int] = ()
    paths: Sequence[Path] = ((),)


Scorer = Callable[[Mapping[Row, Level]], Mapping[Row, Tensor]]
"""One draft pass: for each row, the logits [nodes, vocab] after each node of its level."""


class Growing(Protocol):
    """One row's draft under way. `level` is what it needs scored next, or None once it is done."""

    level: Level | None

    def extend(self, logits: Tensor) -> None: ...

    def draft(self) -> Draft: ...


def grow(score: Scorer, growths: Mapping[Row, Growing]) -> list[Draft]:
    """Finish each row's draft. The rows share one call of `score` a level."""
    while levels := {row: growth.level for row, growth in growths.items() if growth.level}:
        for row, logits in score(levels).items():
            growths[row].extend(logits)
    return [growth.draft() for growth in growths.values()]


@dataclass(frozen=True)
class Plan:
    """How to grow a draft.

    Attributes:
        children: For each level, how many guesses to make after each node of the level above.
        nodes: The most nodes in the draft. Those of least value are left out.
        width: The most nodes of one level that get children.
        min_confidence: Growth ends at a level whose best node has less value than this.
        full_depth: Keep the line of first guesses whatever its value, so that no draft is shallow.
    """

    children: tuple[int, ...]
    nodes: int
    width: int = 1
    min_confidence: float = 0.0
    full_depth: bool = False

    @classmethod
    def chain(cls, k: int, min_confidence: float = 0.0) -> "Plan":
        return cls((1,) * k, k, min_confidence=min_confidence)

    @property
    def is_fixed(self) -> bool:
        """Whether it never drops a node or stops early, so that its shape is known in advance."""
        sizes = list(accumulate(self.children, mul, initial=1))
        fits = sum(sizes[1:]) <= self.nodes and max(sizes[:-1], default=1) <= self.width
        return fits and self.min_confidence == 0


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
    """A draft to follow `row.tokens`, at most `depth` deep, whose shape follows its values."""

    def __init__(self, row: Row, plan: Plan, depth: int) -> None:
        self.row, self.plan, self.depth = row, plan, min(depth, len(plan.children))
        self.kept: list[Node] = []
        self.frontier = [Node(path=(), value=1.0)]
        self.level: Level | None = Level() if self.depth > 0 else None

    def extend(self, logits: Tensor) -> None:
        """Add a level, given the `logits` [frontier, vocab] after the last one."""
        plan, above, depth = self.plan, self.frontier, len(self.frontier[0].path) + 1
        new: list[Node] = []
        for parent, after_parent in zip(above, logits, strict=True):
            new += children_of(parent, after_parent, self.row, plan.children[depth - 1])
        # The sort is stable and no node outranks its parent, so parents stay before children.
        self.kept = sorted(self.kept + new, key=self._priority, reverse=True)[: plan.nodes]
        self.frontier = [node for node in self.kept[: plan.nodes - 1] if node in new][: plan.width]

        best = max((node.value for node in self.frontier), default=-1.0)
        if depth == self.depth or best < plan.min_confidence:
            self.level = None
            return
        places = {node.path: place - len(above) for place, node in enumerate(above)}
        paths = [node.path for node in self.frontier]
        parents = [places[path[:-1]] for path in paths]
        self.level = Level(depth, [path[-1] for path in paths], parents, paths)

    def draft(self) -> Draft:
        return draft_of(self.kept)

    def _priority(self, node: Node) -> tuple[bool, float]:
        return self.plan.full_depth and node.all_first, node.value


def draft_of(nodes: Sequence[Node]) -> Draft:
    """The draft made of `nodes`, in which parents come before their children."""
    index = {(): ROOT} | {node.path: number for number, node in enumerate(nodes)}
    return Draft.tree(
        [node.path[-1] for node in nodes],
        [index[node.path[:-1]] for node in nodes],
        [node.probs for node in nodes],
    )


def children_of(parent: Node, logits: Tensor, row: Row, count: int) -> Iterator[Node]:
    """Up to `count` different guesses to follow `parent`, given the `logits` [vocab] after it.

    The j-th is valued by the j-th highest probability, whichever token it turns out to be.
    """
    if logits.max().isneginf():  # The draft can only think of tokens that the target lacks.
        return
    sampling = row.call.sampling
    greedy = sampling.greedy
    if greedy:  # One-hot probabilities would hide the runners-up.
        sampling = replace(sampling, temperature=1.0, top_k=None, top_p=None)
    undrawn = sampling.probs(logits, [*row.tokens, *parent.path])

    highest, favourites = (each.tolist() for each in undrawn.topk(min(count, len(undrawn))))
    for rank, (probability, token) in enumerate(zip(highest, favourites, strict=True)):
        if probability == 0:
            return
        drawn_from = None if greedy else undrawn / undrawn.sum()
        if drawn_from is not None:
            token = row.chance.categorical(drawn_from)
            undrawn[token] = 0
        first = parent.all_first and rank == 0
        yield Node((*parent.path, token), parent.value * probability, drawn_from, first)
