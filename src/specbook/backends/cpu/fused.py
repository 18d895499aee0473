"""A whole pass through some Llama layers, as one job for a team of threads.

PyTorch takes about thirty operations for a layer, and on a small model starting those costs more
than fetching the weights does. `backends/block.py` has the same arithmetic in its readable form.
All arrays are float32, with the tokens of every row laid end to end.
"""

import math
from functools import cache
from typing import Any

import numpy
from numba import carray, float32

from specbook.backends.cpu import attention
from specbook.backends.cpu.addresses import floats_at, integers_at, pointer, record_type
from specbook.backends.cpu.product import multiply
from specbook.backends.cpu.runtime import callback, compiled, helper
from specbook.backends.cpu.team import MEMBER, take
from specbook.backends.cpu.vectors import LANES, exp, load, splat, store

Array = numpy.ndarray

LAYER = record_type(
    *("heads", "kv_heads", "inner"),
    *("qkv", "attention_out", "gate_up", "down"),
    *("attention_gain", "mlp_gain", "qk_gain"),
    attention_epsilon=numpy.float64,
    mlp_epsilon=numpy.float64,
    qk_epsilon=numpy.float64,
)
"""A `Block`: its sizes, the addresses of its products' records, and those of its norms' gains."""
PASS = record_type(
    *("layer_count", "layers", "tokens", "width", "head_size", "frequencies"),
    *("states", "attention_input", "input_width", "places", "mask", "span"),
    *("scratch", "scratch_width"),
)
"""One job. Its addresses lead to:

    layers: [layer_count, 5]: a `LAYER`, its keys and its values, and those two's rows and slots.
    frequencies: [head_size / 2], as in `Rotation`.
    states: [tokens, width], which are updated in place.
    attention_input: [tokens, input_width], as in `Block`. 0 if there is none.
    places: [tokens, 3]: each token's row and slot in the cache, and its position.
    mask: [tokens, span]. 0 in a chain, where a token sees every slot up to its own.
    scratch: [3, tokens, scratch_width], room for the inputs and outputs of a product.
"""
ROW = 0
SLOT = 1
POSITION = 2


@cache
def layers_job() -> Any:
    """The compiled function that does a `PASS`."""
    return callback(_run_layers)


def _run_layers(job_address: int, member: int) -> None:
    job = carray(pointer(job_address), 1, PASS)[0]
    me = carray(pointer(member), 1, MEMBER)[0]
    states = floats_at(job.states, (job.tokens, job.width))
    places = integers_at(job.places, (job.tokens, 3))
    scratch = floats_at(job.scratch, (3, job.tokens, job.scratch_width))
    x = scratch[0]  # Each product reads this,
    y = scratch[1]  # and writes this.
    arranged = numpy.int64(scratch[2].ctypes.data)
    rotation = _rotation(places, floats_at(job.frequencies, job.head_size // 2))
    unmasked = _unmasked_slots(job, places)

    for entry in integers_at(job.layers, (job.layer_count, 5)):
        layer_address, keys_address, values_address, rows, slots = entry
        layer = carray(pointer(layer_address), 1, LAYER)[0]
        cache_shape = (rows, layer.kv_heads, slots, job.head_size)
        keys = floats_at(keys_address, cache_shape)
        values = floats_at(values_address, cache_shape)

        if job.attention_input:
            given = floats_at(job.attention_input, (job.tokens, job.input_width))
            multiply(me, layer.qkv, given, y, arranged)
        else:
            _norm(me, states, layer.attention_gain, layer.attention_epsilon, x)
            multiply(me, layer.qkv, x, y, arranged)
        _rotate_and_store(me, layer, y, rotation, places, keys, values)
        _attend(me, job, layer, y, unmasked, keys, values, x)
        multiply(me, layer.attention_out, x, y, arranged)
        _add(me, y, states)

        _norm(me, states, layer.mlp_gain, layer.mlp_epsilon, x)
        multiply(me, layer.gate_up, x, y, arranged)
        _gate(me, y, layer.inner, x)
        multiply(me, layer.down, x, y, arranged)
        _add(me, y, states)


@helper(fastmath={"reassoc"})
def _norm_vector(vector: Array, gain: Array, epsilon: float, normed: Array) -> None:
    """Rescale the start of `vector` to a standard length, then by `gain`."""
    total = float32(0)
    for i in range(len(gain)):  # The compiler picks an order for this sum, and keeps to it.
        total += vector[i] * vector[i]
    _rescale(vector, float32(1 / math.sqrt(total / len(gain) + epsilon)), gain, normed)


@helper()
def _rescale(vector: Array, scale: float, gain: Array, normed: Array) -> None:
    """Apart from the sum, so that the compiler is not free to reorder these two products."""
    for i in range(len(gain)):
        normed[i] = vector[i] * scale * gain[i]


@compiled()
def rms_norm(x: Array, gain: Array, epsilon: float) -> Array:
    """`RMSNorm` of `x` [tokens, width], outside any job."""
    normed = numpy.empty_like(x)
    for token in range(len(x)):
        _norm_vector(x[token], gain, epsilon, normed[token])
    return normed


@helper()
def _norm(me: Any, states: Array, gain_address: int, epsilon: float, normed: Array) -> None:
    gain = floats_at(gain_address, states.shape[1])
    while take(me, len(states), 4):
        for token in range(me.first, me.end):
            _norm_vector(states[token], gain, epsilon, normed[token])


@helper()
def _add(me: Any, change: Array, states: Array) -> None:
    while take(me, len(states), 4):
        for token in range(me.first, me.end):
            state = states[token]
            added = change[token]
            for i in range(len(state)):
                state[i] += added[i]


@helper()
def _gate(me: Any, gate_up: Array, inner: int, gated: Array) -> None:
    """silu(gate) * up, from the two side by side. It may run up to a vector past their ends."""
    one = splat(1.0, LANES)
    zero = splat(0.0, LANES)
    while take(me, len(gate_up), 1):
        for token in range(me.first, me.end):
            for i in range(0, inner, LANES):
                gate = load(gate_up[token], i, LANES)
                up = load(gate_up[token], inner + i, LANES)
                store(gated[token], i, gate / (one + exp(zero - gate)) * up)


@helper()
def _rotation(places: Array, frequencies: Array) -> Array:
    """The cosines and the sines [tokens, 2, head_size / 2] of each token's angles."""
    rotation = numpy.empty((len(places), 2, len(frequencies)), float32)
    for token in range(len(places)):
        for i in range(len(frequencies)):
            angle = numpy.float64(float32(places[token, POSITION]) * frequencies[i])
            rotation[token, 0, i] = math.cos(angle)
            rotation[token, 1, i] = math.sin(angle)
    return rotation


@helper()
def _rotate_and_store(
    me: Any, layer: Any, qkv: Array, rotation: Array, places: Array, keys: Array, values: Array
) -> None:
    """Rotate the queries and keys in `qkv`, and copy each token's key and value to the cache."""
    size = keys.shape[3]
    rotated_heads = layer.heads + layer.kv_heads
    while take(me, len(qkv), 1):
        for token in range(me.first, me.end):
            heads = qkv[token, : (rotated_heads + layer.kv_heads) * size].reshape(-1, size)
            for head in range(rotated_heads):
                if layer.qk_gain:
                    gain = floats_at(layer.qk_gain + 4 * size * head, size)
                    _norm_vector(heads[head], gain, layer.qk_epsilon, heads[head])
                _rotate(heads[head], rotation[token, 0], rotation[token, 1])

            row = places[token, ROW]
            slot = places[token, SLOT]
            for head in range(layer.kv_heads):
                _copy(heads[layer.heads + head], keys[row, head, slot])
                _copy(heads[rotated_heads + head], values[row, head, slot])


@helper()
def _rotate(head: Array, cos: Array, sin: Array) -> None:
    half = len(cos)
    for i in range(half):
        first = head[i]
        second = head[half + i]
        head[i] = first * cos[i] - second * sin[i]
        head[half + i] = second * cos[i] + first * sin[i]


@helper()
def _copy(source: Array, destination: Array) -> None:
    for i in range(len(source)):
        destination[i] = source[i]


@helper()
def _unmasked_slots(job: Any, places: Array) -> Array:
    """[tokens]: how many slots, from the first on, each token sees without a gap."""
    counts = places[:, SLOT] + 1
    if job.mask:
        mask = carray(pointer(job.mask), (job.tokens, job.span), numpy.bool_)
        for token in range(job.tokens):
            counts[token] = 0
            while counts[token] < job.span and mask[token, counts[token]]:
                counts[token] += 1
    return counts


@helper()
def _bundles(places: Array, group: int) -> list[tuple[int, int]]:
    """The queries of one key head, a `group` for each token, in runs that share a cache row."""
    bundles = []
    first = 0
    queries = len(places) * group
    for end in range(1, queries + 1):
        is_last = end == queries or places[end // group, ROW] != places[first // group, ROW]
        if is_last or end - first == LANES:
            bundles.append((first, end))
            first = end
    return bundles


@helper()
def _attend(
    me: Any,
    job: Any,
    layer: Any,
    qkv: Array,
    unmasked: Array,
    keys: Array,
    values: Array,
    out: Array,
) -> None:
    """Set `out` [tokens, heads * head_size] to what each query in `qkv` finds in the cache."""
    size = job.head_size
    group = layer.heads // layer.kv_heads
    places = integers_at(job.places, (job.tokens, 3))
    bundles = _bundles(places, group)
    queries = numpy.zeros((size, LANES), float32)
    scores = numpy.empty((job.span + attention.KEYS_AT_ONCE, LANES), float32)
    totals = numpy.empty(LANES, float32)
    mixed = numpy.empty((LANES, size), float32)

    # A head's bundles are neighbours here, so its keys and values come from memory only once.
    while take(me, layer.kv_heads * len(bundles), 1):
        for unit in range(me.first, me.end):
            kv_head, number = divmod(unit, len(bundles))
            first, end = bundles[number]
            row = places[first // group, ROW]

            span = 0
            for query in range(first, end):
                token, head = divmod(query, group)
                start = (kv_head * group + head) * size
                for i in range(size):
                    queries[i, query - first] = qkv[token, start + i]
                span = max(span, min(places[token, SLOT] + 1, job.span))

            attention.score(queries, keys[row, kv_head], values[row, kv_head], span, scores)
            for query in range(first, end):
                token = query // group
                _hide(job, token, unmasked[token], span, scores[:, query - first])
            attention.exponentiate(scores, span, size**-0.5, totals)
            attention.mix(scores, values[row, kv_head], span, end - first, mixed)

            for query in range(first, end):
                token, head = divmod(query, group)
                start = (kv_head * group + head) * size
                for i in range(size):
                    out[token, start + i] = mixed[query - first, i] / totals[query - first]


@helper()
def _hide(job: Any, token: int, unmasked: int, span: int, scores: Array) -> None:
    """Give a score [slots] of minus infinity to each slot that `token` may not see."""
    mask = carray(pointer(job.mask), (job.tokens, job.span), numpy.bool_)
    for slot in range(unmasked, span):
        if not job.mask or not mask[token, slot]:
            scores[slot] = -numpy.inf
