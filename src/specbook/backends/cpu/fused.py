"""The small steps of a Llama layer, each as one compiled loop: the norm, attention and the gate.

PyTorch takes about thirty operations for them, and on a small model starting those costs more than
fetching the weights does. `backends/block.py` has the same arithmetic in its readable form.
All arrays are float32, with the tokens of every row laid end to end.
"""

import math

import numpy
from numba import prange
from numpy import float32, int32

from specbook.backends.cpu.runtime import ONLY_PRANGE, compiled

Array = numpy.ndarray
ANY_ORDER = {"reassoc", "contract"}
"""Lets a sum be taken a vector at a time. Unlike all of `fastmath`, it keeps NaN and infinity."""
LOG2_E = float32(1.4426950408889634)
ROUNDER = float32(1.5 * 2**23)
"""So large that adding it leaves no bits for a fraction, which rounds to a whole number."""
POWER_SERIES = tuple(float32(math.log(2) ** n / math.factorial(n)) for n in range(7, -1, -1))
"""Of 2 ** x, highest power first. It is good to float32's last bit for x within a half of 0."""


@compiled(fastmath={"contract"}, forceinline=True)
def _exp(x: float32) -> float32:
    """e ** x, as 2 ** whole * 2 ** fraction. The library's would not vectorise."""
    power = x * LOG2_E
    power = float32(-126) if power < -126 else float32(126) if power > 126 else power
    rounded = power + ROUNDER
    fraction, result = power - (rounded - ROUNDER), float32(0)
    for coefficient in POWER_SERIES:
        result = result * fraction + coefficient
    # The whole number is in the low bits of `rounded`: move it into a float's exponent.
    return result * int32((float32(rounded).view(int32) + 127) << 23).view(float32)


@compiled(fastmath=ANY_ORDER)
def rms_norm(x: Array, gain: Array, epsilon: float) -> Array:
    """Rescale each of `x` [tokens, width] to a standard length, then by `gain` [width]."""
    tokens, width = x.shape
    normed = numpy.empty_like(x)
    for token in range(tokens):
        total = float32(0)
        for i in range(width):
            total += x[token, i] * x[token, i]
        scale = float32((total / width + epsilon) ** -0.5)
        for i in range(width):
            normed[token, i] = x[token, i] * scale * gain[i]
    return normed


@compiled()
def gated(gate_up: Array) -> Array:
    """silu(gate) * up [tokens, inner], from the two side by side [tokens, 2 * inner]."""
    tokens, inner = gate_up.shape[0], gate_up.shape[1] // 2
    result = numpy.empty((tokens, inner), float32)
    for token in range(tokens):
        gate, up = gate_up[token, :inner], gate_up[token, inner:]
        for i in range(inner):
            result[token, i] = gate[i] / (float32(1) + _exp(-gate[i])) * up[i]
    return result


@compiled()
def rotate_and_store(
    qkv: Array, cos: Array, sin: Array, rows: Array, slots: Array, keys: Array, values: Array
) -> None:
    """Rotate the queries and keys in `qkv`, and copy each token's key and value to the cache.

    Args:
        qkv: [tokens, heads + 2 * kv_heads, head_size], which is changed in place.
        cos, sin: [tokens, head_size], as in `Rotation`.
        rows, slots: [tokens], each token's place in the cache.
        keys, values: [rows, kv_heads, slots, head_size], one layer of the cache.
    """
    kv_heads, half = keys.shape[1], keys.shape[3] // 2
    heads = qkv.shape[1] - 2 * kv_heads
    for token in range(len(qkv)):
        for head in range(heads + kv_heads):
            first, second = qkv[token, head, :half], qkv[token, head, half:]
            for i in range(half):
                c, s = cos[token, i], -sin[token, i]
                first[i], second[i] = first[i] * c - second[i] * s, second[i] * c + first[i] * s
        row, slot = rows[token], slots[token]
        for head in range(kv_heads):
            for i in range(2 * half):
                keys[row, head, slot, i] = qkv[token, heads + head, i]
                values[row, head, slot, i] = qkv[token, heads + kv_heads + head, i]


@compiled(fastmath=ANY_ORDER)
def _attend_one(query: Array, keys: Array, values: Array, sees: Array, mixed: Array) -> None:
    """Add to `mixed` [head_size] the `values` [slots, head_size] that one `query` attends to.

    `sees` is its row of the mask [slots]. Slots go four at a time, which keeps four sums under way.
    """
    size, last = len(query), len(sees) - 1
    scores, scale = numpy.zeros(last + 4, float32), float32(size**-0.5)
    for slot in range(0, last + 1, 4):
        k0, k1 = keys[slot], keys[min(slot + 1, last)]
        k2, k3 = keys[min(slot + 2, last)], keys[min(slot + 3, last)]
        s0 = s1 = s2 = s3 = float32(0)
        for i in range(size):
            q = query[i]
            s0, s1, s2, s3 = s0 + q * k0[i], s1 + q * k1[i], s2 + q * k2[i], s3 + q * k3[i]
        scores[slot], scores[slot + 1], scores[slot + 2], scores[slot + 3] = s0, s1, s2, s3

    highest, total = float32(-numpy.inf), float32(0)
    for slot in range(last + 1):
        if sees[slot] and scores[slot] > highest:
            highest = scores[slot]
    for slot in range(last + 1):
        weight = _exp((scores[slot] - highest) * scale)
        scores[slot] = weight if sees[slot] else float32(0)
        total += scores[slot]
    scores[last + 1 :] = 0

    for slot in range(0, last + 1, 4):
        v0, v1 = values[slot], values[min(slot + 1, last)]
        v2, v3 = values[min(slot + 2, last)], values[min(slot + 3, last)]
        s0, s1, s2, s3 = scores[slot], scores[slot + 1], scores[slot + 2], scores[slot + 3]
        for i in range(size):
            mixed[i] += s0 * v0[i] + s1 * v1[i] + s2 * v2[i] + s3 * v3[i]
    for i in range(size):
        mixed[i] /= total


@compiled()
def _attend_share(
    qkv: Array, mask: Array, rows: Array, slots: Array, keys: Array, values: Array,
    mixed: Array, share: int, shares: int,
) -> None:  # fmt: skip
    tokens, heads, _ = mixed.shape
    # A head's tokens are neighbours here, so its keys and values come from memory only once.
    for pair in range(share * heads * tokens // shares, (share + 1) * heads * tokens // shares):
        head, token = divmod(pair, tokens)
        cached = rows[token], head * keys.shape[1] // heads
        sees = mask[token, : slots[token] + 1]  # No token sees a slot after its own.
        _attend_one(qkv[token, head], keys[cached], values[cached], sees, mixed[token, head])


@compiled(parallel=ONLY_PRANGE)
def attend(
    qkv: Array, mask: Array, rows: Array, slots: Array, keys: Array, values: Array, threads: int
) -> Array:
    """Attention's output [tokens, heads * head_size], under `mask` [tokens, span].

    The other arguments are those of `rotate_and_store`, which has to run first.
    """
    tokens, heads = len(qkv), qkv.shape[1] - 2 * keys.shape[1]
    mixed = numpy.zeros((tokens, heads, qkv.shape[2]), float32)
    if threads == 1:
        _attend_share(qkv, mask, rows, slots, keys, values, mixed, 0, 1)
    else:
        for thread in prange(threads):
            _attend_share(qkv, mask, rows, slots, keys, values, mixed, numpy.intp(thread), threads)
    return mixed.reshape(tokens, -1)
