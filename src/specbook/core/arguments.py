"""Checks on a caller's arguments. Each raises a `ValueError` that names the argument."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

MOST_GUESSES = 4096
"""The deepest draft that may be asked for. Each guess has a slot in the cache, used or not."""


def whole_number(name: str, value: object, *, at_least: int, at_most: float = math.inf) -> int:
    """Return `value` as an int, if it is a whole number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < at_least:
        raise ValueError(f"{name} must be a whole number, {at_least} or more, not {value!r}")
    if int(value) > at_most:
        raise ValueError(f"{name} is {int(value):,}, and the limit is {at_most:,}")
    return int(value)


def draft_size(name: str, value: object, *, at_least: int = 0) -> int:
    """`whole_number` for how many guesses a draft may have."""
    return whole_number(name, value, at_least=at_least, at_most=MOST_GUESSES)


def real_number(
    name: str, value: object, *, zero_allowed: bool = True, at_most: float = math.inf
) -> float:
    """Return `value` as a float, if it is finite, not negative and within the bounds."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and 0 <= number <= at_most and (zero_allowed or number > 0):
            return number
    lower = "0 or more" if zero_allowed else "above 0"
    upper = f" and at most {at_most:g}" if math.isfinite(at_most) else ""
    raise ValueError(f"{name} must be a number, {lower}{upper}, not {value!r}")


def token_id(name: str, value: object, vocab_size: int) -> int:
    """Return `value` as an int, if it is an id in a vocabulary of `vocab_size` tokens."""
    if type(value) is int and 0 <= value < vocab_size:  # The usual id needs no closer look.
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"{name} holds {value!r}, which is not a token id")
    if not 0 <= int(value) < vocab_size:
        raise ValueError(f"{name} holds the id {value}, but ids run from 0 to {vocab_size - 1}")
    return int(value)


def as_list(given: object) -> list[Any]:
    """One value, several or None, as a list."""
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [given]
