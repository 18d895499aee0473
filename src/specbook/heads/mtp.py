"""The multi-token prediction (MTP) module, wired as in DeepSeek-V3. Chapter 10 builds it.

One step joins a state with the token that follows it, and guesses the next state. To guess deeper
it takes the same step again, from its own guess.
"""

from torch import Tensor

from specbook.heads.decoder import AttendingHead, DecoderHead
from specbook.heads.rollout import GrowingCache, rollout_layout


class SteppingHead(AttendingHead):
    """Any head that steps in this way. To train it on its own guesses is *training-time test*."""

    kind = "mtp"
    guesses_any_depth = True

    def forward(self, hidden: Tensor, following: Tensor, anchors: Tensor) -> list[Tensor]:
        cache = GrowingCache()
        length = hidden.shape[1]
        x = self.join(self.fuse(hidden), following)
        guesses = [self.decode(x, rollout_layout(length, anchors, depth=1), cache)]
        state = guesses[0][:, anchors]
        for depth in range(2, self.depth + 1):
            # Its own state but the true token, because after a wrong token no guess counts.
            x = self.join(state, following[:, anchors + depth - 1])
            state = self.decode(x, rollout_layout(length, anchors, depth), cache)
            guesses.append(state)
        return [self.finish(states) for states in guesses]


class MTPHead(SteppingHead, DecoderHead):
    """The MTP head that we train. To change it, override `join` or `decode` in a subclass."""
