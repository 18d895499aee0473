"""Jacobi iteration: what the target predicted after one round's guesses is the next round's draft.

Every position is guessed at once, and no pass is spent on drafting. Chapter 9 builds it.
"""

from specbook.core import ROOT, Draft, Drafter, Row, Verification
from specbook.core.arguments import draft_size


class JacobiDrafter(Drafter):
    """Keeps a window of `k` guesses, and lets each verifying pass revise all of them."""

    def __init__(self, k: int = 3) -> None:
        self.k = draft_size("k", k)
        self.max_nodes = self.k

    def propose(self, row: Row, budget: int) -> Draft:
        window = row.state.get(self, [])
        # Positions that have only now entered the window start as a copy of their neighbour.
        filler = (window or row.tokens)[-1]
        guesses = window + [filler] * budget
        return Draft.chain(guesses[:budget])

    def observe(self, row: Row, verification: Verification) -> None:
        draft = verification.draft
        favourites = verification.logits.argmax(-1).tolist()
        last_kept = verification.path[-1] if verification.path else ROOT
        # The first rejected guess stood where the target's own token now stands, so the
        # prediction after it is for the position that comes next.
        window = []
        rejected = draft.children(last_kept)
        while rejected:
            node = rejected[0]
            window.append(favourites[node + 1])
            rejected = draft.children(node)
        row.state[self] = window

    def __repr__(self) -> str:
        return f"JacobiDrafter(k={self.k})"
