"""Vectors of float32 as a type that compiled Python can use, with `+`, `-`, `*` and `/`.

Left to itself, the compiler chooses how to vectorise a loop, and so the order of a sum. With these
the order is ours, and each lane is a sum of its own that no other lane affects.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import float32, types
from numba.extending import intrinsic, models, overload, register_model

from specbook.backends.cpu import writing
from specbook.backends.cpu.instructions import THIS_CPU
from specbook.backends.cpu.runtime import helper
from specbook.backends.cpu.writing import FLOAT, WORD

LANES = THIS_CPU.lanes
LOG2_E = 1.4426950408889634
ROUNDER = 1.5 * 2**23
"""So large that adding it leaves no bits for a fraction, which rounds to a whole number."""
POWER_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(7, -1, -1))
"""Of 2 ** x, highest power first. It is good to float32's last bit for x within a half of 0."""


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.lanes))


def _place(context: Any, code: ir.IRBuilder, kind: Any, array: Any, index: ir.Value) -> ir.Value:
    return code.gep(context.make_array(kind)(context, code, array).data, [index])


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """So many `lanes` of a contiguous `array`, from `index` on, as if it were flat."""

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        place = _place(context, code, array, values[0], values[1])
        return writing.load(code, ir.VectorType(FLOAT, lanes.literal_value), place)

    return Vector(lanes.literal_value)(array, types.intp, lanes), write


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        writing.store(code, values[2], _place(context, code, array, values[0], values[1]))

    return types.void(array, types.intp, vector), write


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in each of so many `lanes`."""

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return writing.splat(code, values[0], lanes.literal_value)

    return Vector(lanes.literal_value)(float32, lanes), write


@intrinsic
def add_product(_: Any, total: Any, number: Any, vector: Any) -> Any:
    """`total + number * vector`, in one instruction. `number` may be a vector too."""
    is_one_number = not isinstance(number, Vector)

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        factor = writing.splat(code, values[1], total.lanes) if is_one_number else values[1]
        return writing.multiply_add(code, factor, values[2], values[0])

    return total(total, float32 if is_one_number else number, vector), write


def _lane_by_lane(write_step: Callable[..., ir.Value]) -> Any:
    """A function of two vectors, given what writes its instructions."""

    @intrinsic
    def function(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda _, code, __, values: write_step(code, *values)

    return function


def _define(operation: Any, write_step: Callable[..., ir.Value]) -> None:
    function = _lane_by_lane(write_step)

    @overload(operation)
    def for_vectors(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if isinstance(a, Vector) and a == b:  # numba wants these arguments to have no annotations.
            return lambda a, b: function(a, b)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)

# A NaN on the left stays.
at_least = _lane_by_lane(lambda code, a, b: code.select(code.fcmp_ordered("<", a, b), b, a))
at_most = _lane_by_lane(lambda code, a, b: code.select(code.fcmp_ordered(">", a, b), b, a))


@intrinsic
def _two_to_the(_: Any, rounded: Any) -> Any:
    """2 ** n, from `ROUNDER + n`, whose low bits hold n: move them into a float's exponent."""

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        words = ir.VectorType(WORD, rounded.lanes)
        exponents = code.add(code.bitcast(values[0], words), words(127))
        return code.bitcast(code.shl(exponents, words(23)), values[0].type)

    return rounded(rounded), write


@helper(forceinline=True)
def exp(x: Any) -> Any:
    """e ** x [LANES], as 2 ** whole * 2 ** fraction. It is exactly 0 for minus infinity."""
    power = x * splat(LOG2_E, LANES)
    power = at_least(power, splat(-127.0, LANES))  # An exponent of -127 spells the number 0.
    power = at_most(power, splat(126.0, LANES))
    rounded = power + splat(ROUNDER, LANES)
    fraction = power - (rounded - splat(ROUNDER, LANES))
    result = splat(0.0, LANES)
    for coefficient in POWER_SERIES:
        result = add_product(splat(coefficient, LANES), result, fraction)
    return result * _two_to_the(rounded)
