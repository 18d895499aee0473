"""What the loop asks of a model: read some tokens into a cache, and score what could come next.

A subclass supplies the arithmetic, in `compute`. Slots, positions and masks are worked out here,
the same way for every model.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from specbook.core.arguments import token_id, whole_number
from specbook.core.cache import Cache
from specbook.core.layout import Layout, as_chain, left_padded
from specbook.gpu.transfer import OnDevice, ids_on

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer


class Output(NamedTuple):
    """What a pass returns for one row.

    Attributes:
        logits: [scored, vocab], for the token after each of the last `scored` tokens fed.
        hidden: [tokens, width], every token's state after the model's final norm.
    """

    logits: Tensor
    hidden: Tensor


class Feed(NamedTuple):
    """One row's part in a pass. The fields are the arguments of `Model.forward`."""

    tokens: Sequence[int]
    parents: Sequence[int] | None = None
    scored: int | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Model(ABC):
    """Weights and the facts about them. All state of a text lives in a `Cache`.

    Attributes:
        name: What messages and reports call the model.
        source: The Hub id or folder that it was loaded from, if any.
        vocab_size: How many logits it returns for a token.
        context_length: The longest text, prompt included, that it can handle.
        eos_token_ids: The tokens with which it ends a text.
        tokenizer: None if the model works on token ids only.
        device, dtype: Where it computes, and in what precision.
        kernel: The name of the matrix product that it uses.
        stays_on_device: Whether guesses are made and judged on its device, unread by the host.
    """

    name: str
    vocab_size: int
    context_length: int
    device: torch.device
    dtype: torch.dtype
    source: str | None = None
    kernel: str = "portable"
    stays_on_device: bool = False
    eos_token_ids: tuple[int, ...] = ()
    tokenizer: "Tokenizer | None" = None

    @abstractmethod
    def compute(
        self, tokens: Tensor, layout: Layout, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        """Run `tokens` [rows, tokens] as `layout` places them, writing to `cache`.

        Returns logits [rows, scored, vocab] and hidden states [rows, tokens, width].
        """

    def check_trees(self) -> None:  # noqa: B027
        """Raise a `ValueError` if it can read only one chain at a time."""

    @property
    def reads_trees(self) -> bool:
        """Whether it can read a tree, or several rows, in one pass."""
        try:
            self.check_trees()
        except ValueError:
            return False
        return True

    def embed(self, tokens: Tensor) -> Tensor:
        """The input vectors [rows, tokens, width] of `tokens` [rows, tokens]. Heads need them."""
        raise ValueError(f"{self.name} has no embeddings, so it cannot carry a head")

    def output_weights(self) -> tuple[Tensor, Tensor | None]:
        """The weight [vocab, width] and any bias [vocab] that turn hidden states into logits."""
        raise ValueError(f"{self.name} has no output layer, so it cannot carry a head")

    def forward(
        self,
        tokens: Sequence[int],
        cache: Cache | None = None,
        *,
        parents: Sequence[int] | None = None,
        scored: int | None = None,
    ) -> Output:
        """Read `tokens` in one pass, after whatever `cache` holds.

        Args:
            tokens: The ids to read.
            cache: Gains their keys and values. None reads them as a whole text.
            parents: For a tree, the index in `tokens` that each token follows. Negative indices
                count back into the cache. None is a chain.
            scored: Return logits for only this many tokens at the end. None scores them all.
        """
        cache = cache or Cache(max(len(tokens), 1))
        return self.forward_rows({0: Feed(tokens, parents, scored)}, cache)[0]

    def forward_rows(self, feeds: Mapping[int, Feed], cache: Cache) -> dict[int, Output]:
        """One pass over several rows of `cache`, each with its own feed, keyed by row."""
        tokens, parents, scored = {}, {}, {}
        for row, feed in feeds.items():
            ids, parents[row], scored[row] = self._checked(feed)
            tokens[row] = ids_on(self.device, ids)
        with cache.extending(parents, self.device) as layout:
            texts = (cache.lineages[row].extended(parents[row]) for row in feeds)
            if max(text.trunk for text in texts) > self.context_length:
                raise ValueError(f"{self.name} reads at most {self.context_length} tokens")
            logits, hidden = self.compute(left_padded(tokens), layout, cache, max(scored.values()))
        first = layout.rows.start
        return {
            row: Output(logits[row - first, -scored[row] :], hidden[row - first, -len(fed) :])
            for row, fed in tokens.items()
        }

    def _checked(self, feed: Feed) -> tuple[Sequence[int], Sequence[int], int]:
        """A feed's tokens, parents and scored count, with the defaults filled in."""
        tokens = feed.tokens
        if not isinstance(tokens, OnDevice):  # Those were picked from logits, so are in range.
            tokens = [token_id("tokens", token, self.vocab_size) for token in tokens]
        if not tokens:
            raise ValueError("tokens is empty")
        parents = as_chain(len(tokens)) if feed.parents is None else feed.parents
        if len(parents) != len(tokens):
            raise ValueError(f"parents has {len(parents)} entries for {len(tokens)} tokens")
        scored = len(tokens) if feed.scored is None else feed.scored
        return tokens, parents, min(whole_number("scored", scored, at_least=1), len(tokens))

    @cached_property
    def token_names(self) -> dict[int, str]:
        """The tokenizer's name for each id. Empty without a tokenizer."""
        vocabulary = {} if self.tokenizer is None else self.tokenizer.get_vocab()
        return {token: name for name, token in vocabulary.items()}

    def __repr__(self) -> str:
        precision = str(self.dtype).removeprefix("torch.")
        details = f"{self.device}, {precision}, {self.kernel} kernel"
        return f"{type(self).__name__}({self.name}: {details})"
