"""A head that guesses a block of positions in one pass. Chapter 11 builds it.

Its first guess is the MTP head's. For the later ones it does not wait to learn the token before:
it reads a mask token, or *blank*, which is a learned function of the newest state and token.
"""

from torch import Tensor, nn

from specbook.heads.decoder import DecoderHead
from specbook.heads.head import linear
from specbook.heads.identity import Identity
from specbook.heads.rollout import GrowingCache, rollout_layout


class BlockHead(DecoderHead):
    """A `DecoderHead` with a matrix for each later depth, which makes its blank."""

    kind = "block"

    def __init__(self, identity: Identity, vocabulary: Tensor, depth: int, **sizes: int) -> None:
        super().__init__(identity, vocabulary, depth, **sizes)
        width = identity.width
        self.blank_makers = nn.ModuleList(linear(width, width) for _ in range(depth - 1))

    def blanks(self, joined: Tensor) -> list[Tensor]:
        """The inputs [..., width] for depths 2 and on, from the input for depth 1."""
        return [make(joined).to(joined.dtype) for make in self.blank_makers]

    def forward(self, hidden: Tensor, following: Tensor, anchors: Tensor) -> list[Tensor]:
        cache = GrowingCache()
        joined = self.join(hidden, following)
        # No input depends on an output, so drafting can read them all in one pass.
        inputs = [joined, *self.blanks(joined[:, anchors])]
        guesses = []
        for depth, x in enumerate(inputs, start=1):
            layout = rollout_layout(hidden.shape[1], anchors, depth)
            guesses.append(self.decode(x, layout, cache))
        return guesses
