"""A draft model's own cache, kept in step with texts that only sometimes follow its guesses."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from specbook.core.cache import Cache
from specbook.core.growth import Level, Path
from specbook.core.model import Feed, Model, Output
from specbook.core.row import Call, Row
from specbook.gpu.transfer import OnDevice

FAR_BEHIND = 16
"""A row with more unread tokens than this reads them alone, so as not to pad the others."""


class Reader:
    """What `draft` has read of each row of `call`: some of its text, then a tree of guesses.

    It learns what was accepted from the text alone, so it can sit out any number of rounds.

    Attributes:
        slots: For each row, where its guesses lie. The empty path is the last token of text read.
    """

    def __init__(self, draft: Model, call: Call, room_for_guesses: int) -> None:
        self.draft, self.target = draft, call.target
        longest = min(call.cache.capacity, draft.context_length)
        self.cache = Cache(longest + room_for_guesses, rows=len(call.cache.lineages))
        self.slots: dict[int, dict[Path, int]] = {}

    def forget(self, row: Row) -> None:
        """Make room for `row`, which may be taking another text's place."""
        self.cache.rollback(0, row.index)
        self.slots[row.index] = {}

    def score(self, levels: Mapping[Row, Level]) -> dict[Row, Tensor]:
        """The logits [nodes, target's vocab] after the nodes of each row's level."""
        return self.read({row: self._feed(row, level) for row, level in levels.items()})

    def read(self, feeds: Mapping[Row, Feed]) -> dict[Row, Tensor]:
        """The logits [scored, target's vocab] of each row's feed, from as few passes as pay."""
        known = {
            row.index: feed._replace(tokens=self._known(feed.tokens)) for row, feed in feeds.items()
        }
        most = FAR_BEHIND if self.draft.reads_trees else 0
        passes = [{index: feed} for index, feed in known.items() if len(feed.tokens) > most]
        passes.append({index: feed for index, feed in known.items() if len(feed.tokens) <= most})
        outputs: dict[int, Output] = {}
        for together in filter(None, passes):
            outputs |= self.draft.forward_rows(together, self.cache)
        return {row: self._for_target(outputs[row.index].logits) for row in feeds}

    def catch_up(self, row: Row) -> list[int]:
        """Keep the guesses that became text, and return the text that is still unread."""
        if slots := self.slots[row.index]:
            agreed: Path = ()
            # Never the newest token, because logits come only from reading at least one.
            for token in row.tokens[slots[()] + 1 : -1]:
                if (*agreed, token) not in slots:
                    break
                agreed += (token,)
            self.cache.keep_path(slots[agreed], row.index)
        self.slots[row.index] = {(): len(row.tokens) - 1}
        return row.tokens[self.cache.length(row.index) :]

    def _feed(self, row: Row, level: Level) -> Feed:
        if level.depth == 0:
            return Feed(self.catch_up(row), scored=1)
        # Guesses that stay on the device have no paths, so the accepted ones are read again.
        used = self.cache.length(row.index)
        self.slots[row.index] |= {path: used + offset for offset, path in enumerate(level.paths)}
        return Feed(level.tokens, level.parents)

    def _known(self, tokens: Sequence[int]) -> Sequence[int]:
        # It reads an id that it lacks as 0. That can spoil its guesses, but never the text.
        size = self.draft.vocab_size
        if size >= self.target.vocab_size:
            return tokens
        if isinstance(tokens, OnDevice):
            return OnDevice(tokens.ids * (tokens.ids < size))
        return [token if token < size else 0 for token in tokens]

    def _for_target(self, logits: Tensor) -> Tensor:
        logits = logits.to(self.target.device)
        surplus = self.target.vocab_size - self.draft.vocab_size  # Negative padding cuts.
        return functional.pad(logits, (0, surplus), value=-torch.inf) if surplus else logits
