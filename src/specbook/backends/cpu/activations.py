"""Rounding a product's inputs to 8 bits, so that they can be multiplied as whole numbers.

Each block of 32 is rounded alone, as llama.cpp does it. So a token's codes depend on no other.
"""

from typing import Any

import numpy
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from specbook.backends.cpu.dots import LARGEST_ACTIVATION
from specbook.backends.cpu.runtime import helper
from specbook.backends.cpu.writing import (
    BYTE,
    FLOAT,
    WORD,
    at,
    call,
    lanes_of,
    load,
    multiply_add,
    splat,
    store,
)
from specbook.backends.quantised import BLOCK

# A rounded block is its 32 codes, and then four numbers at these places.
SCALE = 32
"""float32: what one step of a code is worth."""
SUM = 36
"""float32: the sum of the block's rounded values, which a weight's minimum is multiplied by."""
OFFSETS = 40
"""Two int32: for each group of weights, minus their zero point times the sum of these codes."""
ROUNDED_BYTES = 48

ROUNDER = 1.5 * 2**23
"""So large that adding it leaves a float32 no bits for a fraction: its last byte is the code."""
TINY = 1e-35
"""The least scale that is divided by, so that a block of zeros gives zeros."""


@helper()
def round_inputs(x: numpy.ndarray, start: int, stop: int, zero: int, group: int, to: int) -> None:
    """Round the inputs from `start` to `stop` of `x` [tokens, ...], for weights with this `zero`.

    They go to the address `to`, as [blocks, tokens, ROUNDED_BYTES], which is the order of reading.
    """
    for token in range(len(x)):
        row = numpy.int64(x[token].ctypes.data)
        for block in range(start // BLOCK, stop // BLOCK):
            place = to + ROUNDED_BYTES * (block * len(x) + token)
            _round_block(row + 4 * BLOCK * block, place, zero, group)


@intrinsic
def _round_block(_: Any, source: Any, place: Any, zero: Any, group: Any) -> Any:
    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        write_rounding(code, *values)

    return types.void(types.int64, types.int64, types.int64, types.int64), write


def write_rounding(
    code: ir.IRBuilder, source: ir.Value, place: ir.Value, zero: ir.Value, group: ir.Value
) -> None:
    """Write the steps that round the block at `source` to the one at `place`."""
    floats = ir.VectorType(FLOAT, BLOCK)
    words = ir.VectorType(WORD, BLOCK)
    x = load(code, floats, at(code, source))

    # Without their signs, floats sort as their bits do. NaN sorts last, and so reaches the scale.
    sizes = code.and_(code.bitcast(x, words), words(2**31 - 1))
    largest = code.bitcast(call(code, "llvm.vector.reduce.umax.v32i32", WORD, sizes), FLOAT)
    scale = code.fdiv(largest, FLOAT(LARGEST_ACTIVATION))
    divisor = call(code, "llvm.maxnum.f32", FLOAT, scale, FLOAT(TINY))
    per_step = splat(code, code.fdiv(FLOAT(1), divisor), BLOCK)
    shifted = multiply_add(code, x, per_step, floats(ROUNDER))
    codes = code.trunc(code.bitcast(shifted, words), ir.VectorType(BYTE, BLOCK))

    wide_codes = code.sext(codes, words)
    first_half = _sum_of(code, lanes_of(code, wide_codes, range(16)))
    second_half = _sum_of(code, lanes_of(code, wide_codes, range(16, 32)))
    total = code.add(first_half, second_half)
    is_one_group = code.icmp_signed("==", group, group.type(BLOCK))
    first_group = code.select(is_one_group, total, first_half)
    minus_zero = code.neg(code.trunc(zero, WORD))

    store(code, codes, at(code, place))
    store(code, scale, at(code, place, SCALE))
    store(code, code.fmul(scale, code.sitofp(total, FLOAT)), at(code, place, SUM))
    store(code, code.mul(minus_zero, first_group), at(code, place, OFFSETS))
    store(code, code.mul(minus_zero, second_half), at(code, place, OFFSETS + 4))


def _sum_of(code: ir.IRBuilder, words: ir.Value) -> ir.Value:
    return call(code, f"llvm.vector.reduce.add.v{words.type.count}i32", WORD, words)
