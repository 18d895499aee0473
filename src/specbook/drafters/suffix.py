"""Suffix decoding (Oliaro et al., 2024, arXiv 2411.04975): lookup that remembers other requests.

An agent asks much the same thing again and again, and gets much the same answer. So find the text's
ending in all that went before, and guess what most often followed it there. The paper keeps a
suffix tree. We scan one array, which is four bytes a token and quick enough for a million of them.
"""

import threading
from collections import Counter

import numpy

from specbook.core import Draft, Drafter, Row, Verification
from specbook.core.arguments import draft_size, whole_number

GAP = -1
"""It stands between texts, so that no match or guess runs from one into the next."""
MIN_CONFIDENCE = 0.3
MOST_VOTERS = 64
"""Only so many of the latest matches have a say, which bounds the work of a round."""
_remembering = threading.Lock()


class SuffixDrafter(Drafter):
    """Copies its guesses from this text and from earlier ones: one for each token that matches.

    It carries text from one request to the next. No output changes, but a round's `guesses` can
    quote an earlier request, and an answer's timing can hint at one. Give each user their own.

    Args:
        k: The most guesses in a draft.
        max_tokens: How many tokens of finished prompts and answers it keeps. The oldest go first.
        min_match: The shortest match that it trusts.
    """

    def __init__(self, k: int = 17, *, max_tokens: int = 2**18, min_match: int = 2) -> None:
        self.k = draft_size("k", k)
        self.max_nodes = self.k
        self.max_tokens = whole_number("max_tokens", max_tokens, at_least=0)
        self.min_match = whole_number("min_match", min_match, at_least=1)
        self.memory = numpy.empty(0, numpy.int32)

    def observe_end(self, row: Row, verification: Verification) -> None:
        if not row.call.is_dry_run:
            with _remembering:
                memory = numpy.concatenate([self.memory, [GAP], row.tokens], dtype=numpy.int32)
                forgotten = max(len(memory) - self.max_tokens, 0)
                self.memory = memory[forgotten:].copy()

    def propose(self, row: Row, budget: int) -> Draft:
        seen = numpy.concatenate([[GAP], self.memory, [GAP], row.tokens, [GAP]], dtype=numpy.int32)
        ending = row.tokens[-max(self.k, self.min_match) :]
        length, places = longest_matches(seen, ending)
        if length < self.min_match:
            return Draft()
        depth = min(length, budget)
        latest_first = places[::-1][:MOST_VOTERS]
        sequels = [seen[place : place + depth].tolist() for place in latest_first]

        # The sequels vote on each guess. Those that lose have no say in the next.
        guesses = []
        confidence = 1.0
        for step in range(depth):
            # In a tie the first to be counted wins, and that is the latest.
            ballots = Counter(each[step] for each in sequels)
            token, votes = ballots.most_common(1)[0]
            confidence *= votes / len(sequels)
            # It may have served a target with more tokens than this one.
            if confidence < MIN_CONFIDENCE or not GAP < token < row.call.target.vocab_size:
                break
            guesses.append(token)
            sequels = [each for each in sequels if each[step] == token]
        return Draft.chain(guesses)

    def __repr__(self) -> str:
        return f"SuffixDrafter(k={self.k}, {len(self.memory):,} of {self.max_tokens:,} tokens kept)"


def longest_matches(seen: numpy.ndarray, text: list[int]) -> tuple[int, numpy.ndarray]:
    """How long an ending of `text` occurs in `seen` with a sequel, and where each sequel starts."""
    places = numpy.flatnonzero(seen == text[-1]) + 1
    places = places[seen[places] != GAP]
    length = min(len(places), 1)
    while 0 < length < len(text):
        longer = places[seen[places - length - 1] == text[-length - 1]]
        if len(longer) == 0:
            break
        places = longer
        length += 1
    return length, places
