"""The product with floating-point weights, which fetches each weight once for all the tokens.

Three ideas make it quick:

- **Panels.** The weights of a few outputs are stored side by side, input after input. The product
  then reads memory in one straight line, and can ask for it before it is needed.
- **Tiles.** The sums of one panel's outputs for a few tokens stay in registers. Each weight that
  arrives is used for all those tokens, in the time that the next one takes to arrive.
- **16 bits in memory, 32 in registers.** That halves the bytes to fetch, and changes no value.

Every output is summed in the order of its inputs, so a token's result is the same to the last bit
whatever other tokens share its pass.
"""

from functools import cache
from typing import Any

import numpy
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from specbook.backends.cpu.addresses import floats_at
from specbook.backends.cpu.instructions import INSTRUCTION_SETS, InstructionSet
from specbook.backends.cpu.runtime import callback, helper
from specbook.backends.cpu.writing import (
    AHEAD,
    CACHE_LINE,
    FLOAT,
    HALF,
    INDEX,
    WORD,
    at,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    times,
)

WEIGHT_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4}


@helper()
def tile_of(number: int, tokens: int, most: int) -> tuple[int, int]:
    """The first token of a tile, and how many it has. Seven go as 3 + 4, and not as 6 + 1."""
    tiles = (tokens + most - 1) // most
    first = number * tokens // tiles
    return first, (number + 1) * tokens // tiles - first


@helper()
def arrange_inputs(
    x: numpy.ndarray, inputs: int, start: int, stop: int, most: int, arranged: int
) -> None:
    """Copy the inputs from `start` to `stop` of `x` [tokens, ...] into the order of reading.

    That is, at the address `arranged`, an array [inputs, tokens] for each tile of at `most` tokens.
    """
    for number in range((len(x) + most - 1) // most):
        first, count = tile_of(number, len(x), most)
        tile = floats_at(arranged + 4 * inputs * first, (inputs, count))
        for token in range(count):
            row = x[first + token]
            for i in range(start, stop):
                tile[i, token] = row[i]


@cache
def float_product(stored: str, cpu_name: str) -> Any:
    """The compiled product with one panel of weights that are `stored` in that format."""
    cpu = INSTRUCTION_SETS[cpu_name]
    most = cpu.float_tile
    row_bytes = cpu.float_panel * WEIGHT_BYTES[stored]

    def multiply(panel: int, x: int, inputs: int, tokens: int, y: int, y_stride: int) -> None:
        tiles = (tokens + most - 1) // most
        panel_bytes = inputs * row_bytes
        for number in range(tiles):
            first, count = tile_of(number, tokens, most)
            # A lone tile asks for what it will soon read. Several tiles find their panel in the
            # cache, so each asks for its share of the next one.
            ahead = AHEAD if tiles == 1 else panel_bytes + number * panel_bytes // tiles
            pace = row_bytes // tiles
            tile_x = x + 4 * inputs * first
            tile_y = y + y_stride * first
            _tile(stored, cpu_name, (panel, tile_x, inputs, count, tile_y, y_stride, ahead, pace))

    return callback(multiply)


@intrinsic(prefer_literal=True)
def _tile(_: Any, stored: Any, cpu_name: Any, arguments: Any) -> Any:
    cpu = INSTRUCTION_SETS[cpu_name.literal_value]

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        panel, x, inputs, tokens, *others = cgutils.unpack_tuple(code, values[2])
        # Registers cannot be indexed, so each number of tokens gets a loop of its own.
        for count in range(1, cpu.float_tile + 1):
            with code.if_then(code.icmp_signed("==", tokens, INDEX(count))):
                write_tile(code, stored.literal_value, cpu, panel, x, inputs, count, *others)

    return types.void(stored, cpu_name, types.UniTuple(types.int64, 8)), write


def write_tile(
    code: ir.IRBuilder,
    stored: str,
    cpu: InstructionSet,
    panel: ir.Value,
    x: ir.Value,
    inputs: ir.Value,
    tokens: int,
    y: ir.Value,
    y_stride: ir.Value,
    ahead: ir.Value,
    pace: ir.Value,
) -> None:
    """Write the loop that sets `y` [tokens, outputs] to `x` [inputs, tokens] times `panel`.

    Meanwhile it prefetches from `ahead` bytes after the panel's start, `pace` bytes an input.
    """
    zeros = ir.VectorType(FLOAT, cpu.lanes)(None)
    totals = [[cgutils.alloca_once_value(code, zeros) for _ in range(2)] for _ in range(tokens)]
    row_bytes = cpu.float_panel * WEIGHT_BYTES[stored]

    def add_input(i: ir.Value) -> None:
        halves = _widen(code, stored, cpu.lanes, at(code, panel, times(code, i, row_bytes)))
        for token in range(tokens):
            value = load(code, FLOAT, at(code, x, times(code, i, 4 * tokens), 4 * token))
            values = splat(code, value, cpu.lanes)
            for weights, total in zip(halves, totals[token], strict=True):
                code.store(multiply_add(code, weights, values, code.load(total)), total)

    # Each turn of the loop takes at least a cache line of weights, and asks for as many new ones.
    rows = max(CACHE_LINE // row_bytes, 1)
    if "neon" in cpu.needs:  # Its compiler would load both rows first, and run out of registers.
        rows = 1
    in_whole_turns = code.sub(inputs, code.srem(inputs, INDEX(rows)))
    with cgutils.for_range_slice(code, INDEX(0), in_whole_turns, INDEX(rows)) as (i, _):
        prefetch(code, at(code, panel, ahead, code.mul(i, pace)), row_bytes)
        for row in range(rows):
            add_input(code.add(i, INDEX(row)))
    with cgutils.for_range_slice(code, in_whole_turns, inputs, INDEX(1)) as (i, _):
        add_input(i)

    for token in range(tokens):
        for half, total in enumerate(totals[token]):
            place = at(code, y, times(code, y_stride, token), 4 * cpu.lanes * half)
            store(code, code.load(total), place)


def _widen(code: ir.IRBuilder, stored: str, lanes: int, row: ir.Value) -> list[ir.Value]:
    """Load one `row` of a panel as two vectors of float32."""
    floats = ir.VectorType(FLOAT, lanes)
    if stored == "bfloat16":
        # A bfloat16 is the top half of a float32. Read two as one word: a shift gives the first,
        # and clearing the bottom half gives the second. They were stored in pairs to suit this.
        words = ir.VectorType(WORD, lanes)
        pairs = load(code, words, row)
        first = code.shl(pairs, words(16))
        second = code.and_(pairs, words(-(2**16)))
        return [code.bitcast(first, floats), code.bitcast(second, floats)]
    if stored == "float16":  # For this the CPU has an instruction.
        halves = ir.VectorType(HALF, lanes)
        return [code.fpext(load(code, halves, at(code, row, n)), floats) for n in (0, 2 * lanes)]
    return [load(code, floats, at(code, row, n)) for n in (0, 4 * lanes)]
