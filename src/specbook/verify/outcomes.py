"""The exact distribution of anything that draws through a `Chance`.

Nothing is sampled. The code is run once for every way in which its random draws could fall.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

import numpy
import torch
from torch import Tensor

from specbook.core import Chance

Outcome = TypeVar("Outcome", bound=Hashable)

NEGLIGIBLE = 1e-14
"""A branch this unlikely exists only through rounding, as when p / q is 1 - 1e-16."""
MOST_RUNS = 200_000
UNREPEATABLE = (
    "the same draws gave a different run, so the outcomes cannot be enumerated: make every random "
    "choice through `chance`, and keep no state from one call to the next"
)


class _Draw(NamedTuple):
    probs: list[float]
    choice: int


class _ScriptedChance(Chance):
    """Follows a script of draws. Past its end it takes the first choice, and notes the others."""

    def __init__(self, script: list[_Draw]) -> None:
        self.script = script
        self.taken: list[_Draw] = []
        self.not_taken: list[list[_Draw]] = []
        self.probability = 1.0

    def categorical(self, probs: Tensor) -> int:
        if not (probs.min() >= 0 and probs.sum() > 0):
            raise ValueError(f"cannot draw from {probs.tolist()}, which is not a distribution")
        weights = probs.double()
        return self._choose((weights / weights.sum()).tolist())

    def bernoulli(self, probability: float) -> bool:
        probability = min(float(probability), 1.0) if probability > 0 else 0.0
        return self._choose([1 - probability, probability]) == 1

    def _choose(self, probs: list[float]) -> int:
        if len(self.taken) < len(self.script):
            scripted_probs, choice = self.script[len(self.taken)]
            if probs != scripted_probs:
                raise ValueError(UNREPEATABLE)
        else:
            possible = [index for index, p in enumerate(probs) if p > NEGLIGIBLE]
            choice = possible[0]
            for other in possible[1:]:
                self.not_taken.append([*self.taken, _Draw(probs, other)])
        self.taken.append(_Draw(probs, choice))
        self.probability *= probs[choice]
        return choice


def distribution_of(run: Callable[[Chance], Outcome]) -> dict[Outcome, float]:
    """The probability of each value of `run`, which must draw only through its argument."""
    distribution: dict[Outcome, float] = defaultdict(float)
    scripts: list[list[_Draw]] = [[]]
    generators = _global_generators()
    for _ in range(MOST_RUNS):
        chance = _ScriptedChance(scripts.pop())
        outcome = run(chance)
        distribution[outcome] += chance.probability
        scripts += chance.not_taken
        if not scripts:
            if _global_generators() != generators:
                raise ValueError(UNREPEATABLE)
            return dict(distribution)
    raise ValueError(f"there are over {MOST_RUNS} outcomes: use fewer tokens or fewer guesses")


def _global_generators() -> object:
    """The state of the generators that code might use by mistake."""
    return random.getstate(), torch.get_rng_state().tolist(), repr(numpy.random.get_state())
