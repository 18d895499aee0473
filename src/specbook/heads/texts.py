"""What a head learns from: texts that its target wrote, with the target's states along them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Texts(NamedTuple):
    """Texts of one length.

    Attributes:
        tokens: [rows, length].
        hidden: [rows, length, width], the target's final state at each token.
        in_answer: [rows, length], True where the token is part of an answer.
        taps: [rows, length, 3 * width], the states that an EAGLE-3 head reads, if they were kept.
    """

    tokens: Tensor
    hidden: Tensor
    in_answer: Tensor
    taps: Tensor | None = None

    def to(self, device: torch.device) -> "Texts":
        """These texts on `device`, with their states in float32."""
        return Texts(
            tokens=self.tokens.to(device),
            hidden=self.hidden.to(device).float(),
            in_answer=self.in_answer.to(device),
            taps=None if self.taps is None else self.taps.to(device).float(),
        )

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self._asdict().items() if tensor is not None}


def joined(parts: Sequence[Texts]) -> Texts:
    """The rows of all of `parts`."""
    tensors = [part.tensors() for part in parts]
    return Texts(**{name: torch.cat([each[name] for each in tensors]) for name in tensors[0]})
