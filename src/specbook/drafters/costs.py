"""How much drafting pays on this machine: a tree's budget (chapter 8), and the cascade's prices.

A guess's value is the tokens that it is expected to yield, so prices are counted in tokens too.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from specbook.core import Model
from specbook.timing.passes import known_curve, known_seconds

BUDGETS = (1, 3, 5, 7, 11, 15, 31)
"""With the target's newest token these make passes of 2 to 32, sizes that kernels tend to like."""
SMALL_PASSES = (1, 4, 6, 8, 12)
"""The sizes that decide most budgets. They are timed together, so that drift favours none."""
MODEL_GAIN = 0.7
HEAD_GAIN = 0.4
"""The tokens a round that each doubling of a tree adds, from a draft model and from a head."""
TYPICAL_TOKENS = 3
TYPICAL_PASSES = 2
TYPICAL_SIZE = 6
"""On the tuning prompts a round yields 3 tokens, from 2 draft passes and a target's pass over 6."""
PASS_YIELD = 1.15
"""The tokens that another draft pass adds to a line that is right. It reads ahead, so over one."""
LEAST_PRICE = 0.02
"""A slot is never free, even where the clock cannot tell it from noise."""


def best_budget(
    target_seconds: Callable[[int], float], draft_seconds: float, gain: float = MODEL_GAIN
) -> int:
    """The budget that promises most tokens a second, given the time of a pass over n tokens."""

    def typical_tokens(nodes: int) -> float:
        return 1 + gain * math.log2(1 + nodes)

    best = BUDGETS[0]
    best_speed = 0.0
    for nodes in BUDGETS:
        tokens = typical_tokens(nodes)
        levels = min(nodes, tokens)  # A tree has about as many levels as it yields tokens.
        seconds = target_seconds(nodes + 1) + levels * draft_seconds
        if tokens / seconds > best_speed:
            best = nodes
            best_speed = tokens / seconds
        if typical_tokens(BUDGETS[-1]) / seconds < best_speed:  # No larger tree could catch up.
            break
    return best


def measured_budget(target: Model, draft: Model | None) -> int:
    """`best_budget` here, which takes a few seconds once. With no `draft`, it is for a head."""
    known_curve(target, SMALL_PASSES)
    target_seconds = partial(known_seconds, target)  # Other sizes are timed only if asked for.
    if draft is None:  # A head's steps follow its confidence, and not its budget.
        return best_budget(target_seconds, 0, HEAD_GAIN)
    return best_budget(target_seconds, known_seconds(draft, 1))


class Prices(NamedTuple):
    """The least values that pay.

    Attributes:
        draft_pass: What a line of guesses must be worth to earn another pass of the draft model.
        slots: What the best guess must be worth to be verified, then the second best, and so on.
            They never fall, so a guess's fate depends only on the guesses that outrank it.
    """

    draft_pass: float
    slots: tuple[float, ...]


USUAL_PRICES = Prices(0.45, (LEAST_PRICE,) * 5)
"""For when no clock may be used: five slots that are nearly free, as on most CPUs."""


def prices_from(pass_seconds: Mapping[int, float], draft_seconds: float) -> Prices:
    """Prices from the seconds of the target's pass by its size, and of the draft model's."""
    typical_size = max(size for size in pass_seconds if size <= TYPICAL_SIZE)
    round_seconds = pass_seconds[typical_size] + TYPICAL_PASSES * draft_seconds
    token_seconds = round_seconds / TYPICAL_TOKENS

    slots = [max(seconds / token_seconds, LEAST_PRICE) for seconds in slot_seconds(pass_seconds)]
    # Another pass yields its tokens only if the line so far is right.
    draft_pass = draft_seconds / token_seconds / PASS_YIELD
    return Prices(min(draft_pass, 1.0), tuple(slots))


def slot_seconds(pass_seconds: Mapping[int, float]) -> list[float]:
    """What each token after the first adds to a pass. A jump is shared by the slots it opens."""
    slots: list[float] = []
    size = 1
    while size < max(pass_seconds):
        # Go on to whichever larger size costs the least for each token that it adds.
        cost_each = {}
        for larger, seconds in pass_seconds.items():
            if larger > size:
                cost_each[larger] = (seconds - pass_seconds[size]) / (larger - size)
        cheapest = min(cost_each, key=cost_each.__getitem__)
        slots += [cost_each[cheapest]] * (cheapest - size)
        size = cheapest
    return slots
