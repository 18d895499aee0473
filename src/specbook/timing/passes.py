"""What one pass of a model costs, by the number of tokens in it."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from weakref import WeakKeyDictionary

import numpy
import torch

from specbook.core import Cache, Model, Output
from specbook.timing.racer import compare

CURVE_SIZES = (1, 2, 4, 6, 8, 12, 24, 48)
"""The tuned kernel's cost bends where a tile is full, at 6 tokens or at 12."""
BRIEF = 0.5
"""Timings that took fewer seconds than this are cheap to repeat, and are the noisiest."""

_known: WeakKeyDictionary[Model, dict[int, float]] = WeakKeyDictionary()


@torch.inference_mode()
def pass_seconds(
    model: Model, sizes: Iterable[int], context: int = 64, repeats: int = 5
) -> dict[int, list[float]]:
    """For each of `sizes`, the times of a pass that scores so many tokens after `context` more."""
    sizes = list(sizes)
    one_pass = pass_runner(model, context, max(sizes))
    return compare({size: partial(one_pass, size) for size in sizes}, model.device, repeats)


def pass_runner(model: Model, context: int, largest: int) -> Callable[[int], Output]:
    """A function that runs a pass over so many tokens, always after the same `context` ones."""
    cache = model.new_cache(context + largest)
    model.forward([0] * context, cache, scored=1)

    def one_pass(size: int) -> Output:
        cache.rollback(context)
        return model.forward([0] * size, cache)

    return one_pass


def cache_bytes_per_token(model: Model) -> int:
    cache = Cache(1)
    model.forward([0], cache)
    return sum(2 * keys[0, :, 0].nbytes for keys in cache.keys.values())


def known_seconds(model: Model, tokens: int) -> float:
    """The time of a pass over so many `tokens`. It is measured once, on first use."""
    return known_curve(model, [tokens]).get(tokens, math.inf)


def known_curve(model: Model, sizes: Iterable[int] = CURVE_SIZES) -> dict[int, float]:
    """`known_seconds` for each of `sizes` that fits in the model's context."""
    known = _known.setdefault(model, {})
    sizes = [size for size in sizes if size < model.context_length]
    new = [size for size in sizes if size not in known]
    if new:
        timed = pass_seconds(model, new, context=1, repeats=2)
        spent = sum(sum(seconds) for seconds in timed.values())
        if spent < BRIEF:
            timed = pass_seconds(model, new, context=1, repeats=6)
        known |= {size: min(seconds) for size, seconds in timed.items()}
    return {size: known[size] for size in sizes}


def along(curve: Mapping[int, float], tokens: float) -> float:
    """The seconds for so many `tokens`: between the points of `curve`, or on its last slope."""
    sizes = list(curve)
    seconds = list(curve.values())
    if tokens <= sizes[-1] or len(sizes) == 1:
        return float(numpy.interp(tokens, sizes, seconds))
    slope = max(seconds[-1] - seconds[-2], 0) / (sizes[-1] - sizes[-2])
    return seconds[-1] + slope * (tokens - sizes[-1])
