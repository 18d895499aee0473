"""What compiled code does with a bare address: read an array there, call it, or count atomically.

The kernel is handed one record of addresses and sizes for a whole pass. It checks none of them.
"""

from typing import Any

import numpy
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic

from specbook.backends.cpu.runtime import helper
from specbook.backends.cpu.writing import INDEX, at, prefetch


def record_type(*whole_numbers: str, **others: Any) -> numpy.dtype:
    """The type of a record with these fields, which Python and compiled code can both read."""
    fields = [(name, numpy.int64) for name in whole_numbers]
    return numpy.dtype(fields + list(others.items()), align=True)


def new_record(kind: numpy.dtype, **values: Any) -> numpy.ndarray:
    """An array of one record. It must be kept for as long as its address is in use."""
    return numpy.array([tuple(values[name] for name in kind.names or ())], kind)


def address_of(array: numpy.ndarray | None) -> int:
    """Where the numbers of a contiguous `array` start. 0 stands for None."""
    return 0 if array is None else array.ctypes.data


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    """An address in the form that numba's `carray` takes."""
    return types.voidptr(types.int64), lambda _, code, __, values: at(code, values[0])


@helper()
def floats_at(address: int, shape: Any) -> numpy.ndarray:
    return carray(pointer(address), shape, numpy.float32)


@helper()
def integers_at(address: int, shape: Any) -> numpy.ndarray:
    return carray(pointer(address), shape, numpy.int64)


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Call the function at `address` with a tuple of whole numbers."""
    count = len(arguments)

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [INDEX] * count)
        function = code.inttoptr(values[0], kind.as_pointer())
        code.call(function, [code.extract_value(values[1], n) for n in range(count)])

    return types.void(types.int64, types.UniTuple(types.int64, count)), write


@intrinsic
def ask_for(_: Any, address: Any) -> Any:
    """Start fetching the cache line at `address`, which need not exist."""

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        prefetch(code, at(code, values[0]), 1)

    return types.void(types.int64), write


def _counter(code: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return code.inttoptr(address, INDEX.as_pointer())


@intrinsic
def read_counter(_: Any, address: Any) -> Any:
    """A counter that threads share. What a thread wrote before adding to it is then visible."""

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return code.load_atomic(_counter(code, values[0]), "acquire", align=8)

    return types.int64(types.int64), write


@intrinsic
def add_to_counter(_: Any, address: Any, amount: Any) -> Any:
    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        code.atomic_rmw("add", _counter(code, values[0]), values[1], "acq_rel")

    return types.void(types.int64, types.int64), write


@intrinsic
def move_counter(_: Any, address: Any, old: Any, new: Any) -> Any:
    """Set the counter to `new` if it is still `old`, and say whether it was."""

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        outcome = code.cmpxchg(_counter(code, values[0]), values[1], values[2], "monotonic")
        return code.extract_value(outcome, 1)

    return types.boolean(types.int64, types.int64, types.int64), write
