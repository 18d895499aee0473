"""The one interval: how far a figure would move if it were measured on other prompts like these.

It is the jackknife with Student's t, which chapter 6 explains. Its unit is a group, such as all the
runs of one prompt, because tokens or timings of one text are not independent.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

Group = TypeVar("Group")


class Estimate(NamedTuple):
    """A figure and its 95% interval. One group shows no spread, so its interval has no end."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float] | None:
        """The two ends, if it has them."""
        return (self.low, self.high) if math.isfinite(self.high) else None


def jackknife(groups: Sequence[Group], figure: Callable[[Sequence[Group]], float]) -> Estimate:
    """`figure` of `groups`, with an interval from how far it moves as each group is left out."""
    value = figure(groups)
    count = len(groups)
    if count < 2:
        return Estimate(value, -math.inf, math.inf)

    from scipy.special import stdtrit  # Late, because SciPy is slow to import.

    without_one = [figure([*groups[:n], *groups[n + 1 :]]) for n in range(count)]
    standard_error = math.sqrt((count - 1) * statistics.pvariance(without_one))
    # Student's t is about 2 for many groups. It is more for a few, whose spread is uncertain too.
    student_t = float(stdtrit(count - 1, 0.975))
    margin = student_t * standard_error
    return Estimate(value, value - margin, value + margin)


def jackknife_ratio(groups: Sequence[Group], ratio: Callable[[Sequence[Group]], float]) -> Estimate:
    """`jackknife` for a ratio. It takes the logarithm, where 2× and 0.5× are equally far from 1."""
    logarithm = jackknife(groups, lambda some: math.log(ratio(some)))
    return Estimate(ratio(groups), math.exp(logarithm.low), math.exp(logarithm.high))


def ratio_of_totals(pairs: Sequence[tuple[float, float]]) -> Estimate:
    """All the first of `pairs` over all the second."""
    return jackknife_ratio(pairs, _first_over_second)


def pooled_mean(groups: Sequence[Sequence[float]]) -> Estimate:
    """The mean of all the values in `groups`."""
    totals = [(sum(group), len(group)) for group in groups if group]
    return jackknife(totals, _first_over_second)


def _first_over_second(pairs: Sequence[tuple[float, float]]) -> float:
    above = sum(first for first, _ in pairs)
    below = sum(second for _, second in pairs)
    return above / below
