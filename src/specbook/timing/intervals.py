"""How far a figure would move if it were measured again on other prompts like these."""

import random
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

RESAMPLES = 2000


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


def bootstrap(groups: Sequence[T], figure: Callable[[Sequence[T]], float]) -> Estimate:
    """`figure` of `groups`, and its range over groups redrawn with replacement.

    A group is a whole prompt's data, because tokens of one text are not independent.
    """
    draws = random.Random(0)
    figures = [figure(draws.choices(groups, k=len(groups))) for _ in range(RESAMPLES)]
    cuts = statistics.quantiles(figures, n=40)
    return Estimate(figure(groups), cuts[0], cuts[-1])


def median_of(samples: Sequence[float]) -> Estimate:
    """The median of repeated timings, which one disturbed run cannot move far."""
    return bootstrap(samples, statistics.median)


def pooled_mean(groups: Sequence[Sequence[float]]) -> Estimate:
    """The mean of all the values in `groups`."""
    totals = [(sum(group), len(group)) for group in groups if group]
    return bootstrap(totals, lambda drawn: sum(t for t, _ in drawn) / sum(n for _, n in drawn))
