"""The only source of randomness in decoding. Chapter 1 builds the draw.

Each row owns one `Chance`, so no global generator is read or disturbed. A test can hand the loop
a `Chance` that walks through every outcome instead of drawing one.
"""

import random
from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Chance(ABC):
    """Two kinds of random draw: all that drafters and acceptance rules may use."""

    @abstractmethod
    def categorical(self, probs: Tensor) -> int:
        """Draw an index in proportion to `probs` [vocab]."""

    @abstractmethod
    def bernoulli(self, probability: float) -> bool:
        """Return True with the given probability; always, if it is 1 or more."""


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
