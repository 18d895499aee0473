"""What a round costs at each load and depth, as `DepthByLoad` needs to know it.

Any one timing may be far too long: another program ran, or the drafter had a prompt to catch up
on. So nothing is believed until it has been timed twice, and then the lesser time counts.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

SHELF_LIFE = 40
"""After so many rounds a timing is too old to trust: the texts grow, and the machine drifts."""
RECENT = 4
"""How many timings of one thing are compared."""
USUAL_LEVEL = 0.1
"""With no clock: a level of drafting takes this share of a pass."""


class Timing(NamedTuple):
    """One round of so many `rows`, at depth `k`. That is None for a probe, which drafts for one."""

    rows: int
    k: int | None
    seconds: float


class TimedCosts:
    """Timed where a depth has been tried, and elsewhere estimated from the cost of a pass."""

    def __init__(self, pass_seconds: Callable[[float], float]) -> None:
        self.pass_seconds = pass_seconds
        self.level_seconds: deque[float] = deque(maxlen=RECENT)
        self.probe_seconds: deque[float] = deque(maxlen=RECENT)
        self.timings: deque[Timing] = deque(maxlen=SHELF_LIFE)

    def note_drafting(self, timing: Timing) -> None:
        """Learn from the part of a round that went on drafting."""
        if timing.k is None:  # A level for all the rows costs no more than a probe for each.
            self.probe_seconds.append(timing.rows * timing.seconds)
        elif timing.k > 0:
            self.level_seconds.append(timing.seconds / timing.k)

    def note_round(self, timing: Timing) -> None:
        self.timings.append(timing)

    def estimate(self, rows: int, k: int) -> float:
        """`k` levels of drafting and one pass, leaving out the caches and the bookkeeping."""
        levels = [*self.level_seconds, *self.probe_seconds]
        level = min(levels) if len(levels) > 1 else 0.0
        return k * level + self.pass_seconds(rows * (k + 1))

    def seconds_by_depth(self, rows: int, deepest: int) -> list[float]:
        """The time of a round of so many `rows`, at each depth from 0 to `deepest`."""
        timed = self._timed_depths(rows)
        if not timed:
            return [self.estimate(rows, k) for k in range(deepest + 1)]
        return [self._corrected(rows, k, timed) for k in range(deepest + 1)]

    def _timed_depths(self, rows: int) -> dict[int, float]:
        samples: dict[int, list[float]] = {}
        for timing in self.timings:
            if timing.rows == rows and timing.k is not None:
                samples.setdefault(timing.k, []).append(timing.seconds)
        return {k: min(seconds[-RECENT:]) for k, seconds in samples.items() if len(seconds) > 1}

    def _corrected(self, rows: int, k: int, timed: dict[int, float]) -> float:
        """The estimate at depth `k`, corrected by its error at the nearest depth that was timed."""
        nearest = min(timed, key=lambda tried: abs(tried - k))
        here = self.estimate(rows, k)
        there = self.estimate(rows, nearest)
        # What the estimate missed there may grow with the depth, or may be fixed. Hope for the
        # better: if that is wrong, trying it will show.
        if_growing = here * timed[nearest] / there
        if_fixed = here + max(timed[nearest] - there, 0)
        return min(if_growing, if_fixed)


def usual_seconds(rows: int, k: int, free_tokens: int) -> float:
    """A round's time on a usual machine, counted in passes, for when no clock may be read."""
    tokens = rows * (k + 1)
    return k * USUAL_LEVEL + max(1, tokens / free_tokens)
