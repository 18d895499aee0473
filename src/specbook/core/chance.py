"""The only source of randomness in decoding. Chapter 1 builds the draw.

Each row owns one `Chance`, so no global generator is read or disturbed. A test can hand the loop
a `Chance` that walks through every outcome instead of drawing one.
"""

import random
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from specbook.gpu.transfer import send


class Chance(ABC):
    """Two kinds of random draw: all that drafters and acceptance rules may use."""

    @abstractmethod
    def categorical(self, probs: Tensor) -> int:
        """Draw an index in proportion to `probs` [vocab]."""

    @abstractmethod
    def bernoulli(self, probability: float) -> bool:
        """Return True with the given probability; always, if it is 1 or more."""

    def categorical_each(self, probs: Tensor) -> Tensor:
        """An index [rows] for each row of `probs` [rows, vocab], on their device."""
        return send([self.categorical(row) for row in probs], probs.device, torch.long)

    def bernoulli_each(self, probabilities: Tensor) -> Tensor:
        """True or False [rows] for each of `probabilities` [rows], on their device."""
        draws = [self.bernoulli(probability) for probability in probabilities.tolist()]
        return send(draws, probabilities.device, torch.bool)


class SeededChance(Chance):
    """Draws from a private generator. The same seed gives the same draws on any device."""

    def __init__(self, seed: int | None = None) -> None:
        self.uniform = random.Random(seed).random

    def categorical(self, probs: Tensor) -> int:
        # Lay the probabilities end to end and see whose stretch a uniform point lands in.
        ends = probs.cpu().double().cumsum(0)
        point = self.uniform() * float(ends[-1])
        return int(torch.searchsorted(ends, point, right=True))

    def bernoulli(self, probability: float) -> bool:
        # Strictly less: a draw of exactly 0 must not pass a probability of 0.
        return self.uniform() < probability

    # The same two draws, with the uniform numbers sent to the device and nothing read back.

    def categorical_each(self, probs: Tensor) -> Tensor:
        ends = probs.double().cumsum(-1)
        points = self._uniforms(probs)[:, None] * ends[:, -1:]
        # NaN could point past the end, and a bad index crashes a GPU before it can be reported.
        return torch.searchsorted(ends, points, right=True)[:, 0].clamp(max=probs.shape[-1] - 1)

    def bernoulli_each(self, probabilities: Tensor) -> Tensor:
        return self._uniforms(probabilities) < probabilities

    def _uniforms(self, like: Tensor) -> Tensor:
        return send([self.uniform() for _ in range(len(like))], like.device, torch.float64)
