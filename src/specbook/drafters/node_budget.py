"""How many nodes a tree should have, from what a pass costs on this machine. See chapter 8."""

import math
from collections.abc import Callable
from functools import partial

from specbook.core.model import Model
from specbook.timing.passes import known_curve, known_seconds

BUDGETS = (1, 3, 5, 7, 11, 15, 31)
"""With the target's newest token these make passes of 2 to 32, sizes that kernels tend to like."""
SMALL_PASSES = (1, 4, 6, 8, 12)
"""The sizes that decide most budgets. They are timed together, so that drift favours none."""
MODEL_GAIN, HEAD_GAIN = 0.7, 0.4
"""The tokens a round that each doubling of a tree adds, from a draft model and from a head."""


def best_budget(
    target_seconds: Callable[[int], float], draft_seconds: float, gain: float = MODEL_GAIN
) -> int:
    """The budget that promises most tokens a second, given the time of a pass over n tokens."""

    def typical_tokens(nodes: int) -> float:
        return 1 + gain * math.log2(1 + nodes)

    best, best_speed = BUDGETS[0], 0.0
    for nodes in BUDGETS:
        # A tree has about as many levels, each a draft pass, as it yields tokens.
        seconds = target_seconds(nodes + 1) + min(nodes, typical_tokens(nodes)) * draft_seconds
        if typical_tokens(nodes) / seconds > best_speed:
            best, best_speed = nodes, typical_tokens(nodes) / seconds
        if typical_tokens(BUDGETS[-1]) / seconds < best_speed:  # No larger tree could catch up.
            break
    return best


def measured_budget(target: Model, draft: Model) -> int:
    """`best_budget` for two models here. Each is timed once, which takes a few seconds."""
    return best_budget(_timed_passes(target), known_seconds(draft, 1))


def measured_head_budget(target: Model) -> int:
    """`best_budget` for a head, whose steps follow its confidence and not its budget."""
    return best_budget(_timed_passes(target), 0, HEAD_GAIN)


def _timed_passes(target: Model) -> Callable[[int], float]:
    known_curve(target, SMALL_PASSES)
    return partial(known_seconds, target)  # Any other size is timed only if it is asked for.
