"""Jacobi iteration: what the target predicted after one round's guesses is the next round's draft.

Every position is guessed at once, and no pass is spent on drafting. Chapter 9 builds it.
"""

from specbook.core import ROOT, Draft, Drafter, Row, Verification
from specbook.core.arguments import draft_size


class JacobiDrafter(Drafter):
    """Keeps a window of `k` guesses, and lets each verifying pass revise all of them."""

    def __init__(self, k: int = 3) -> None:
        self.k = self.max_nodes = draft_size("k", k)

    def propose(self, row: Row, budget: int) -> Draft:
        window = row.state.get(self, [])
        # Positions that have only now entered the window start as a copy of their neighbour.
        filler = (window or row.tokens)[-1]
        return Draft.chain([*window, *[filler] * budget][:budget])

    def observe(self, row: Row, verification: Verification) -> None:
        draft, path, logits, _ = verification
        favourites = logits.argmax(-1).tolist()
        window, node = [], path[-1] if path else ROOT
        # The first rejected guess stood where the target's own token now stands, so the
        # prediction after it is for the position that comes next.
        while children := draft.children(node):
            node = children[0]
            window.append(favourites[node + 1])
        row.state[self] = window

    def __repr__(self) -> str:
        return f"JacobiDrafter(k={self.k})"
