"""What a draft pass and a slot in the verifying pass cost on this machine, counted in tokens.

A guess's value is the tokens that it is expected to yield, so a price can be compared with it.
"""

from collections.abc import Mapping
from typing import NamedTuple

TYPICAL_TOKENS, TYPICAL_PASSES, TYPICAL_SIZE = 3, 2, 6
"""On the tuning prompts a round yields 3 tokens, from 2 draft passes and a target's pass over 6."""
TYPICAL_ACCEPTANCE = 0.75
LEAST_PRICE = 0.02
"""A slot is never free, even where the clock cannot tell it from noise."""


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
    typical_pass = pass_seconds[max(size for size in pass_seconds if size <= TYPICAL_SIZE)]
    token_seconds = (typical_pass + TYPICAL_PASSES * draft_seconds) / TYPICAL_TOKENS
    slots = (max(seconds / token_seconds, LEAST_PRICE) for seconds in slot_seconds(pass_seconds))
    # Another pass yields a token only if the line so far is right, and then its next guess too.
    return Prices(min(draft_seconds / token_seconds / TYPICAL_ACCEPTANCE, 1.0), tuple(slots))


def slot_seconds(pass_seconds: Mapping[int, float]) -> list[float]:
    """What each token after the first adds to a pass. A jump is shared by the slots it opens."""
    slots: list[float] = []
    while (size := len(slots) + 1) < max(pass_seconds):
        each, end = min(
            ((seconds - pass_seconds[size]) / (larger - size), larger)
            for larger, seconds in pass_seconds.items()
            if larger > size
        )
        slots += [each] * (end - size)
    return slots
