"""A draft: a tree of guessed tokens that hangs from the last token of the text.

A chain is a tree of width one, and plain decoding is the empty draft.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from specbook.core.layout import as_chain
from specbook.core.sampling import one_hot

Probs = Sequence[Tensor | None]

ROOT = -1
"""The parent of a first guess: the last token of the text so far."""


@dataclass(frozen=True)
class Draft:
    """Guesses, called nodes, numbered so that a parent comes before its children.

    Attributes:
        tokens: The token that each node guesses.
        parents: The node that each one follows, or `ROOT`.
        probs: For a sampled node, exactly the distribution [vocab] that it was drawn from. None
            for a node that was chosen (by argmax, top-k or lookup), which counts as certain.
    """

    tokens: tuple[int, ...] = ()
    parents: Sequence[int] = ()
    probs: Probs = ()

    def __post_init__(self) -> None:
        if not len(self.tokens) == len(self.parents) == len(self.probs):
            raise ValueError("a draft's tokens, parents and probs must have the same length")
        if any(not ROOT <= parent < node for node, parent in enumerate(self.parents)):
            raise ValueError(f"a draft's parents must be -1 or earlier nodes, not {self.parents}")

    @classmethod
    def chain(cls, tokens: Sequence[int], probs: Probs | None = None) -> "Draft":
        """Guesses that follow one another. Leave out `probs` if they were chosen, not sampled."""
        return cls.tree(tokens, as_chain(len(tokens)), probs)

    @classmethod
    def tree(
        cls, tokens: Sequence[int], parents: Sequence[int], probs: Probs | None = None
    ) -> "Draft":
        """Guesses that branch. Leave out `probs` if they were chosen, not sampled."""
        probs = [None] * len(tokens) if probs is None else probs
        return cls(tuple(tokens), tuple(parents), tuple(probs))

    def __len__(self) -> int:
        return len(self.tokens)

    def children(self, node: int) -> list[int]:
        """The nodes that follow `node`, in the order in which they are tried."""
        return [child for child, parent in enumerate(self.parents) if parent == node]

    def proposal(self, node: int, like: Tensor) -> Tensor:
        """The distribution [vocab] behind `node`, stored `like` another. One-hot if chosen."""
        probs = self.probs[node]
        if probs is None:
            return one_hot(self.tokens[node], like)
        return probs.to(like)

    def path_to(self, node: int) -> list[int]:
        """The nodes on the way from the root to `node`, itself included."""
        path = []
        while node != ROOT:
            path.append(node)
            node = self.parents[node]
        return path[::-1]

    def tokens_to(self, node: int) -> list[int]:
        """The guesses on the way from the root to `node`, its own included."""
        return [self.tokens[step] for step in self.path_to(node)]

    def examined(self, path: Sequence[int]) -> int:
        """How many positions had a guess judged, if `path` was kept and the text went on."""
        last_kept = path[-1] if path else ROOT
        if self.children(last_kept):  # Those were all rejected.
            return len(path) + 1
        return len(path)

    def cut_to_depth(self, depth: int) -> "Draft":
        """This draft without the nodes that lie deeper than `depth`."""
        if len(self) <= depth:  # With so few guesses it cannot be too deep.
            return self
        kept = [node for node in range(len(self)) if len(self.path_to(node)) <= depth]
        if len(kept) == len(self):
            return self
        renumbered = {ROOT: ROOT} | {old: new for new, old in enumerate(kept)}
        return Draft.tree(
            [self.tokens[node] for node in kept],
            [renumbered[self.parents[node]] for node in kept],
            [self.probs[node] for node in kept],
        )
