"""The drafter tuned for a CPU: a draft model that reads ahead, and a tree that counts its costs.

`book/package.md` explains it, under *The cascade*.
"""

import copy
from typing import Self

from specbook.core import Draft, Drafter, Model, Output, Row
from specbook.core.growth import Node, children_of, draft_of
from specbook.drafters.costs import USUAL_PRICES, Prices
from specbook.drafters.model import refuse_other_tokenizer
from specbook.drafters.read_ahead import ReadAhead
from specbook.heads.mtp import MTPHead
from specbook.heads.runner import HeadRunner

CHILDREN = 3


class CascadeDrafter(Drafter):
    """Follows the best line of `draft`, and gives the spare slots to its runners-up.

    Args:
        draft: A small model with the target's vocabulary.
        head: An MTP head for `draft`. With None, only n-gram lookup helps it to read ahead.
        prices: What a draft pass and each slot cost. `auto_drafter` measures them.
    """

    def __init__(
        self, draft: Model, head: MTPHead | None = None, prices: Prices = USUAL_PRICES
    ) -> None:
        self.draft = draft
        self.head = None if head is None else HeadRunner(head, draft)
        self.prices = prices
        self.max_nodes = len(prices.slots)

    def with_prices(self, prices: Prices) -> Self:
        """A drafter with other prices, which shares this one's head."""
        other = copy.copy(self)
        other.prices = prices
        other.max_nodes = len(prices.slots)
        return other

    def check(self, target: Model) -> None:
        refuse_other_tokenizer(self.draft, target)
        target.check_trees()
        if target.vocab_size != self.draft.vocab_size:
            raise ValueError(f"{self.draft.name} and {target.name} differ in vocabulary size")

    def start(self, row: Row, prompt_pass: Output) -> None:
        ahead = ReadAhead(self.draft, self.head, row.call.cache.capacity)
        row.state[self] = ahead
        if row.call.prefixes:
            ahead.tokens = list(row.tokens)
            row.call.prefixes.resume("read ahead", ahead, self.draft.fingerprint())

    def propose(self, row: Row, budget: int) -> Draft:
        ahead: ReadAhead = row.state[self]
        ahead.index.match(row.tokens)
        nodes: list[Node] = []
        tip = Node(path=(), value=1.0)  # The end of the draft model's best line.
        depth = min(budget, self.draft.context_length - len(row.tokens) + 1)
        for levels_left in reversed(range(depth)):
            text = [*row.tokens, *tip.path]
            # Going on or not may depend on the tip's token, since the tip stays either way.
            if not ahead.knows(text):
                if tip.value < self.prices.draft_pass:
                    break
                ahead.read(text, ahead=levels_left)

            children = children_of(tip, ahead.logits[len(text)], row, CHILDREN)
            nodes = self._worth_a_slot(nodes + children)
            # A node in the last slot is not extended: its children could never be kept.
            if not children or children[0] not in nodes[: self.max_nodes - 1]:
                break
            tip = children[0]
        return draft_of(nodes)

    def _worth_a_slot(self, nodes: list[Node]) -> list[Node]:
        """The best of `nodes`, best first, for as long as each can pay for its slot."""
        ranked = sorted(nodes, key=lambda node: node.value, reverse=True)
        offers = zip(ranked, self.prices.slots, strict=False)
        return [node for node, price in offers if node.value >= price]

    def __repr__(self) -> str:
        helpers = "n-gram lookup" if self.head is None else "n-gram lookup and its MTP head"
        return f"CascadeDrafter({self.draft.name}, reading ahead by {helpers})"
