"""Drafting from the target's leftovers: the tokens that it rated highly after each token it read.

The idea is token recycling (Luo et al., 2024). Chapter 7 builds it.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from specbook.core import ROOT, Draft, Drafter, Model, Output, Row, Verification
from specbook.core.arguments import draft_size, real_number, whole_number

Followers = dict[int, list[tuple[int, float]]]
"""For a token, the target's favourites when it last read that token, with their probabilities."""


class Candidate(NamedTuple):
    """A guess that may join the draft. A heap pops the least, so its value is negated."""

    minus_value: float
    parent: int
    token: int
    depth: int


class RecyclingDrafter(Drafter):
    """Guesses that a token is followed by what the target expected after it last time.

    Args:
        nodes: The most guesses in a draft.
        width: How many followers it notes for each token. 1 drafts chains, and more drafts trees.
        min_confidence: Leaves out a guess if the probabilities on its path multiply to less.
        remember: Keep what it learns in `followers`, for later calls to the same target. It then
            guesses better, but a seed no longer repeats a sampled text.
    """

    def __init__(
        self, nodes: int = 5, width: int = 4, *, min_confidence: float = 0.1, remember: bool = False
    ) -> None:
        self.max_nodes = draft_size("nodes", nodes)
        self.width = whole_number("width", width, at_least=1)
        self.min_confidence = real_number("min_confidence", min_confidence, at_most=1)
        if not isinstance(remember, bool):
            raise ValueError(f"remember must be True or False, not {remember!r}")
        self.remember = remember
        self.followers: Followers = {}

    def check(self, target: Model) -> None:
        if self.width > 1:
            target.check_trees()

    def start(self, row: Row, prompt_pass: Output) -> None:
        is_lasting = self.remember and not row.call.is_dry_run
        row.state[self] = self.followers if is_lasting else dict(self.followers)
        self._note(row.state[self], row.tokens[-2:-1], prompt_pass.logits)

    def observe(self, row: Row, verification: Verification) -> None:
        kept = {ROOT, *verification.path}
        root_token = row.tokens[-len(kept) - 1]
        read = [root_token, *verification.draft.tokens]
        # The accepted path goes last, so that it overwrites what wrong guesses said of a token.
        order = sorted(range(len(read)), key=lambda place: place - 1 in kept)
        tokens = [read[place] for place in order]
        self._note(row.state[self], tokens, verification.logits[order])

    def propose(self, row: Row, budget: int) -> Draft:
        followers: Followers = row.state[self]
        candidates: list[Candidate] = []  # A heap, likeliest path first.

        def offer_followers(parent: int, token: int, value: float, depth: int) -> None:
            for follower, probability in followers.get(token, []):
                is_worthwhile = value * probability >= self.min_confidence
                if is_worthwhile and depth <= budget and follower < row.call.target.vocab_size:
                    candidate = Candidate(-value * probability, parent, follower, depth)
                    heapq.heappush(candidates, candidate)

        tokens: list[int] = []
        parents: list[int] = []
        offer_followers(ROOT, row.tokens[-1], value=1.0, depth=1)
        while candidates and len(tokens) < self.max_nodes:
            best = heapq.heappop(candidates)
            node = len(tokens)
            tokens.append(best.token)
            parents.append(best.parent)
            offer_followers(node, best.token, -best.minus_value, best.depth + 1)
        return Draft.tree(tokens, parents)

    def _note(self, followers: Followers, tokens: Sequence[int], logits: Tensor) -> None:
        """Store the favourites of `logits` [tokens, vocab] under the tokens that they follow."""
        count = min(self.width, logits.shape[-1])
        probs, ids = logits.float().softmax(-1).topk(count)
        for token, top_ids, top_probs in zip(tokens, ids.tolist(), probs.tolist(), strict=True):
            followers[token] = list(zip(top_ids, top_probs, strict=True))

    def __repr__(self) -> str:
        return f"RecyclingDrafter(nodes={self.max_nodes}, width={self.width})"
