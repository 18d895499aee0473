"""Drafting by copying: find the text's ending further back, and guess what followed it there.

It needs no second model. Chapter 7 builds it.
"""

from collections.abc import Sequence
from itertools import cycle, islice

from specbook.core import Draft, Drafter, Output, Row
from specbook.core.arguments import draft_size, whole_number

DEPTH_BY_MATCH = (0, 1, 3, 5, 5, 5)
"""How many guesses a match of 0, 1, 2, ... tokens earns. Chosen on the tuning prompts."""
LONGEST_MATCH = len(DEPTH_BY_MATCH) - 1
COPYING = 3
"""A match this long is taken for a copy in progress, and not for a coincidence."""


class NGramIndex:
    """For each run of up to `longest` tokens, the place just after its latest occurrence.

    Attributes:
        match_before: What `match` would have returned without the text's last token.
    """

    def __init__(self, longest: int = LONGEST_MATCH) -> None:
        self.longest = longest
        self.places: dict[tuple[int, ...], int] = {}
        self.indexed = 0
        self.match_before = 0, 0

    def match(self, text: Sequence[int]) -> tuple[int, int]:
        """The length of the longest ending of `text` that occurred before, and the place after it.

        `text` may only grow between calls. The work follows its growth, and not its length.
        """
        for place in range(self.indexed, len(text)):
            if place == len(text) - 1:
                self.match_before = self.find(text, place)
            for length in range(1, min(self.longest, place) + 1):
                self.places[tuple(text[place - length : place])] = place
        self.indexed = len(text)
        return self.find(text, len(text))

    def find(self, text: Sequence[int], end: int) -> tuple[int, int]:
        """`match` for `text[:end]`, among the places that are indexed already."""
        for length in range(min(self.longest, end), 0, -1):
            ending = tuple(text[end - length : end])
            if ending in self.places:
                return length, self.places[ending]
        return 0, end


class NGramDrafter(Drafter):
    """Copies its guesses from the prompt and the output so far.

    Args:
        k: How many tokens to copy. None copies more after a longer match.
        min_match: The shortest match that it trusts. With none so long it guesses nothing.
    """

    def __init__(self, k: int | None = None, *, min_match: int = 1) -> None:
        self.k = None if k is None else draft_size("k", k)
        self.min_match = whole_number("min_match", min_match, at_least=1)
        self.max_nodes = max(DEPTH_BY_MATCH) if self.k is None else self.k

    def start(self, row: Row, prompt_pass: Output) -> None:
        row.state[self] = NGramIndex(max(LONGEST_MATCH, self.min_match))

    def propose(self, row: Row, budget: int) -> Draft:
        index: NGramIndex = row.state[self]
        length, place = index.match(row.tokens)
        earlier_length, replaced = index.match_before
        if length <= 1 and earlier_length >= COPYING:
            # A copy has just broken off. Most edits swap one token, so carry on after it.
            length = earlier_length
            place = replaced + 1
        if length < self.min_match:
            return Draft()
        depth = DEPTH_BY_MATCH[min(length, LONGEST_MATCH)] if self.k is None else self.k
        source = row.tokens[place : place + depth]
        # A source that runs into the end of the text is a loop, so go round it again.
        guesses = islice(cycle(source), min(depth, budget))
        return Draft.chain(list(guesses))

    def __repr__(self) -> str:
        return f"NGramDrafter(k={self.k}, min_match={self.min_match})"
