"""Small tools for writing LLVM IR, the compiler's own language.

Python cannot name a vector or one of the CPU's instructions. So the innermost loops are written by
functions that run once, as the kernel is compiled, and append instructions to some `code`.
"""

from llvmlite import ir
from numba.core import cgutils

BYTE = ir.IntType(8)
SHORT = ir.IntType(16)
WORD = ir.IntType(32)
INDEX = ir.IntType(64)
HALF = ir.HalfType()
FLOAT = ir.FloatType()

CACHE_LINE = 64
AHEAD = 8192
"""How many bytes ahead of its reading a product asks for weights."""


def at(code: ir.IRBuilder, address: ir.Value, *offsets: ir.Value | int) -> ir.Value:
    """A pointer to so many bytes after `address`, which may be a pointer or a number."""
    pointer = address
    if address.type == INDEX:
        pointer = code.inttoptr(address, BYTE.as_pointer())
    for offset in offsets:
        pointer = code.gep(pointer, [INDEX(offset) if isinstance(offset, int) else offset])
    return pointer


def times(code: ir.IRBuilder, value: ir.Value, factor: int) -> ir.Value:
    return code.mul(value, INDEX(factor))


def load(code: ir.IRBuilder, kind: ir.Type, pointer: ir.Value) -> ir.Value:
    return code.load(code.bitcast(pointer, kind.as_pointer()), align=1)


def store(code: ir.IRBuilder, value: ir.Value, pointer: ir.Value) -> None:
    code.store(value, code.bitcast(pointer, value.type.as_pointer()), align=1)


def splat(code: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    """A vector with `value` in every lane."""
    in_first_lane = code.insert_element(ir.VectorType(value.type, lanes)(None), value, WORD(0))
    return code.shuffle_vector(in_first_lane, in_first_lane, ir.VectorType(WORD, lanes)(None))


def lanes_of(code: ir.IRBuilder, vector: ir.Value, wanted: range) -> ir.Value:
    """A vector of the `wanted` lanes of another."""
    return code.shuffle_vector(vector, vector, ir.VectorType(WORD, len(wanted))(list(wanted)))


def call(code: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    """Call one of LLVM's own functions, which becomes one instruction."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return code.call(cgutils.get_or_insert_function(code.module, signature, name), operands)


def multiply_add(code: ir.IRBuilder, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    """`a * b + total` for vectors of float32, in one instruction where the CPU has it."""
    return call(code, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, total)


def prefetch(code: ir.IRBuilder, pointer: ir.Value, count: int) -> None:
    """Ask memory for `count` bytes that will soon be read. An address past the end does no harm."""
    for offset in range(0, count, CACHE_LINE):
        line = at(code, pointer, offset)
        # To be read, as data, and into the second cache, which can wait for more lines at once.
        call(code, "llvm.prefetch.p0", ir.VoidType(), line, WORD(0), WORD(2), WORD(1))
