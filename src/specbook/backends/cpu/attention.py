"""Attention whose result for a token is the same to the last bit, whatever shares its pass.

Every sum over the cache is taken one slot after another, and a slot that a token may not see adds
exactly 0. A token's ancestors lie in the order of their positions. So it makes no difference
whether they sit side by side, as in a chain, or among the other branches of a tree.

The speed comes from working on a *bundle* of queries at once, one in each lane of a vector.
"""

from typing import Any

import numpy

from specbook.backends.cpu.addresses import ask_for
from specbook.backends.cpu.runtime import helper
from specbook.backends.cpu.vectors import LANES, add_product, at_least, exp, load, splat, store
from specbook.backends.cpu.writing import AHEAD, CACHE_LINE

Array = numpy.ndarray

KEYS_AT_ONCE = 8
"""So many sums are kept under way, because each step of one has to wait for the step before."""
STRIP = 64 if LANES == 16 else 16
"""How many numbers of a value are mixed at once, for each of four queries, to fit in registers."""


@helper()
def score(queries: Array, keys: Array, values: Array, span: int, scores: Array) -> None:
    """Set `scores` [slots, LANES] to `keys` [slots, head_size] times `queries` [head_size, LANES].

    It fills the first `span` slots, and up to seven more with copies of the last. Meanwhile it
    asks memory for the keys ahead, and for the `values` that `mix` will need.
    """
    last = span - 1
    for slot in range(0, span, KEYS_AT_ONCE):
        start = slot * keys.strides[0]
        for offset in range(start, start + KEYS_AT_ONCE * keys.strides[0], CACHE_LINE):
            ask_for(numpy.int64(keys.ctypes.data) + offset + AHEAD // 2)
            ask_for(numpy.int64(values.ctypes.data) + offset)

        k0, k1 = keys[slot], keys[min(slot + 1, last)]
        k2, k3 = keys[min(slot + 2, last)], keys[min(slot + 3, last)]
        k4, k5 = keys[min(slot + 4, last)], keys[min(slot + 5, last)]
        k6, k7 = keys[min(slot + 6, last)], keys[min(slot + 7, last)]
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0, LANES)
        for i in range(len(queries)):
            q = load(queries, i * LANES, LANES)
            s0 = add_product(s0, k0[i], q)
            s1 = add_product(s1, k1[i], q)
            s2 = add_product(s2, k2[i], q)
            s3 = add_product(s3, k3[i], q)
            s4 = add_product(s4, k4[i], q)
            s5 = add_product(s5, k5[i], q)
            s6 = add_product(s6, k6[i], q)
            s7 = add_product(s7, k7[i], q)
        for offset, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
            store(scores, (slot + offset) * LANES, sums)


@helper()
def exponentiate(scores: Array, span: int, scale: float, totals: Array) -> None:
    """Turn `scores` [slots, LANES] into the weights of a softmax, which add up to `totals`."""
    highest = load(scores, 0, LANES)
    for slot in range(1, span):
        highest = at_least(highest, load(scores, slot * LANES, LANES))

    total = splat(0.0, LANES)
    for slot in range(span):
        shifted = load(scores, slot * LANES, LANES) - highest
        weights = exp(shifted * splat(scale, LANES))
        store(scores, slot * LANES, weights)
        total = total + weights
    store(totals, 0, total)


@helper()
def mix(weights: Array, values: Array, span: int, queries: int, mixed: Array) -> None:
    """Set `mixed` [LANES, head_size] to the sums of `values` [slots, head_size] by `weights`."""
    head_size = values.shape[1]
    in_strips = head_size - head_size % STRIP
    for query in range(0, queries, 4):
        for start in range(0, in_strips, STRIP):
            m0 = m1 = m2 = m3 = splat(0.0, STRIP)
            for slot in range(span):
                value = load(values, slot * head_size + start, STRIP)
                m0 = add_product(m0, weights[slot, query], value)
                m1 = add_product(m1, weights[slot, query + 1], value)
                m2 = add_product(m2, weights[slot, query + 2], value)
                m3 = add_product(m3, weights[slot, query + 3], value)
            for offset, sums in enumerate((m0, m1, m2, m3)):
                store(mixed, (query + offset) * head_size + start, sums)
    for i in range(in_strips, head_size):
        _mix_one_number(weights, values, span, i, mixed)


@helper()
def _mix_one_number(weights: Array, values: Array, span: int, i: int, mixed: Any) -> None:
    """`mix` for a number of the head that no strip covers, with a query in each lane."""
    sums = splat(0.0, LANES)
    for slot in range(span):
        sums = add_product(sums, values[slot, i], load(weights, slot * LANES, LANES))
    store(weights, span * LANES, sums)  # The row after the last is free.
    for query in range(LANES):
        mixed[query, i] = weights[span, query]
