"""The tuned kernel: a product with a weight matrix that fetches each weight once for all tokens.

It knows the CPU's registers and nothing of PyTorch. Three ideas make it quick:

- **Panels.** The weights of a few outputs are stored side by side, input after input. The product
  then reads memory in one straight line, and can ask for it before it is needed.
- **Tiles.** The sums of one panel's outputs for a few tokens stay in registers. Each weight that
  arrives is used for all those tokens, in the time that the next one takes to arrive.
- **16 bits in memory, 32 in registers.** That halves the bytes to fetch, and changes no value.

Every output is summed in the order of its inputs, so a token's result is the same to the last bit
whatever other tokens share its pass, and however many threads there are.
"""

from typing import Any

import numpy
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from specbook.backends.cpu.runtime import ONLY_PRANGE, compiled, cpu_features

Array = numpy.ndarray

# A tile holds two vectors of sums for each token, two of weights, and one input.
if "avx512f" in cpu_features():
    LANES, TILE = 16, 12  # 27 of 32 registers.
elif cpu_features() & {"avx2", "neon"}:
    LANES, TILE = 8, 6  # 15 of AVX2's 16. NEON's 32 are half as wide, and go in pairs.
else:
    LANES, TILE = 4, 5  # One register is left for products, where there is no multiply-add.
PANEL = 2 * LANES
"""The outputs in a panel."""
BLOCK = 48
"""A longer pass goes this many tokens at a time, so that its inputs stay in the CPU's cache."""
AHEAD = 3072
"""How many bytes ahead of its reading a tile asks for weights."""
CACHE_LINE = 64
READS_FLOAT16 = bool(cpu_features() & {"f16c", "neon"})

# numba has no 16-bit floats. So a weight is a record of one field, which is named for its format.
BFLOAT16 = numpy.dtype([("bfloat16", numpy.uint16)])
FLOAT16 = numpy.dtype([("float16", numpy.uint16)])
FLOAT32 = numpy.dtype([("float32", numpy.float32)])


@compiled(parallel=ONLY_PRANGE)
def multiply(x: Array, panels: Array, y: Array, threads: int) -> None:
    """Set `y` [tokens, outputs] to `x` [tokens, inputs] times `panels` [panels, inputs, PANEL]."""
    if threads == 1:  # This starts no thread, which a forked process must not do.
        _multiply_share(x, panels, y, 0, len(panels))
    else:
        for thread in prange(threads):
            first, end = thread * len(panels) // threads, (thread + 1) * len(panels) // threads
            _multiply_share(x, panels, y, numpy.intp(first), numpy.intp(end))


@compiled()
def _multiply_share(x: Array, panels: Array, y: Array, first: int, end: int) -> None:
    """Fill the columns of `y` that belong to the panels from `first` to before `end`."""
    sums = numpy.empty((TILE, PANEL), numpy.float32)
    for start in range(0, len(x), BLOCK):
        tokens = min(BLOCK, len(x) - start)
        tiles = -(-tokens // TILE)
        edges = [tile * tokens // tiles for tile in range(tiles + 1)]  # 7 go as 3 + 4, not 6 + 1.
        tiled = [_transposed(x[start + edges[t] : start + edges[t + 1]]) for t in range(tiles)]

        for number in range(first, end):
            panel = panels[number]
            for tile in range(tiles):
                # A lone tile asks for what it will soon read. Several tiles find their panel in
                # the cache, so each asks for its share of the next one.
                ahead = AHEAD if tiles == 1 else panel.nbytes + tile * panel.nbytes // tiles
                pace = panel.strides[0] // tiles
                count = edges[tile + 1] - edges[tile]
                _tile(tiled[tile], panel, sums[:count], ahead, pace)
                for token in range(count):
                    columns = y[start + edges[tile] + token, number * PANEL : (number + 1) * PANEL]
                    for column in range(len(columns)):
                        columns[column] = sums[token, column]


@compiled()
def _transposed(x: Array) -> Array:
    """`x` [tokens, inputs] as [inputs, tokens], the order in which a tile reads it."""
    result = numpy.empty(x.shape[::-1], numpy.float32)
    for token in range(len(x)):
        for i in range(x.shape[1]):
            result[i, token] = x[token, i]
    return result


# The tile itself has to name vectors, which Python cannot. So the functions below do not run in
# the product: they run once, and write its innermost loop in the compiler's language, LLVM IR.

INDEX, WORD, POINTER = ir.IntType(64), ir.IntType(32), ir.PointerType(ir.IntType(8))
FLOATS, WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(WORD, LANES)


@intrinsic
def _tile(_: Any, x: Any, panel: Any, sums: Any, ahead: Any, pace: Any) -> Any:
    """Set `sums` [tokens, PANEL] to `x` [inputs, tokens] times `panel` [inputs, PANEL].

    Meanwhile it prefetches from `ahead` bytes after the panel's start, `pace` bytes an input.
    """

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        kinds = zip(signature.args[:3], values, strict=False)
        arrays = [context.make_array(kind)(context, code, value) for kind, value in kinds]
        tokens = code.extract_value(arrays[2].shape, 0)
        # Registers cannot be indexed, so each number of tokens gets a loop of its own.
        for count in range(1, TILE + 1):
            with code.if_then(code.icmp_signed("==", tokens, INDEX(count))):
                _write_tile(code, count, panel.dtype, *arrays, *values[3:])
        if "bfloat16" in panel.dtype.fields:  # Not in the tile, where NEON would spill registers.
            _write_interleaving(code, arrays[2], tokens)

    return types.void(x, panel, sums, types.intp, types.intp), write


def _write_tile(code: ir.IRBuilder, tokens: int, stored: Any, *arguments: Any) -> None:
    """Write `_tile` for so many `tokens`, and for weights that are `stored` as that type."""
    x, panel, sums, ahead, pace = arguments
    totals = [[cgutils.alloca_once_value(code, FLOATS(None)) for _ in "ab"] for _ in range(tokens)]

    def add_input(i: ir.Value) -> None:
        weights = _widen(code, stored, code.gep(panel.data, [code.mul(i, INDEX(PANEL))]))
        for token in range(tokens):
            value = code.load(
                code.gep(x.data, [code.add(code.mul(i, INDEX(tokens)), INDEX(token))])
            )
            in_first_lane = code.insert_element(FLOATS(None), value, WORD(0))
            in_every_lane = code.shuffle_vector(in_first_lane, in_first_lane, WORDS(None))
            for half, total in zip(weights, totals[token], strict=True):
                operands = half, in_every_lane, code.load(total)
                code.store(_call(code, f"llvm.fmuladd.v{LANES}f32", FLOATS, *operands), total)

    # Each turn of the loop takes at least a cache line of weights, and asks for as many new ones.
    row_bytes = PANEL * stored.size
    rows, inputs = max(CACHE_LINE // row_bytes, 1), code.extract_value(panel.shape, 0)
    if "neon" in cpu_features():  # Its compiler would load both rows first, and run out of room.
        rows = 1
    in_whole_turns = code.sub(inputs, code.srem(inputs, INDEX(rows)))
    with cgutils.for_range_slice(code, INDEX(0), in_whole_turns, INDEX(rows)) as (i, _):
        for line in range(0, row_bytes, CACHE_LINE):
            offset = code.add(code.add(ahead, INDEX(line)), code.mul(i, pace))
            address = code.gep(code.bitcast(panel.data, POINTER), [offset])
            # To be read, kept in every cache, as data. An address past the end does no harm.
            _call(code, "llvm.prefetch.p0", ir.VoidType(), address, WORD(0), WORD(3), WORD(1))
        for row in range(rows):
            add_input(code.add(i, INDEX(row)))
    with cgutils.for_range_slice(code, in_whole_turns, inputs, INDEX(1)) as (i, _):
        add_input(i)

    for number, total in enumerate(total for halves in totals for total in halves):
        place = code.gep(sums.data, [INDEX(number * LANES)])
        code.store(code.load(total), code.bitcast(place, FLOATS.as_pointer()), align=4)


def _write_interleaving(code: ir.IRBuilder, sums: Any, tokens: ir.Value) -> None:
    """Put `sums` in order, if each token has its even outputs first and then its odd ones."""
    order = ir.VectorType(WORD, PANEL)([n // 2 + n % 2 * LANES for n in range(PANEL)])
    rows = code.bitcast(sums.data, ir.VectorType(ir.FloatType(), PANEL).as_pointer())
    with cgutils.for_range(code, tokens) as loop:
        row = code.load(place := code.gep(rows, [loop.index]), align=4)
        code.store(code.shuffle_vector(row, row, order), place, align=4)


def _widen(code: ir.IRBuilder, stored: Any, row: ir.Value) -> list[ir.Value]:
    """Load one `row` [PANEL] of a panel as two vectors of float32."""

    def load(vector: ir.VectorType, place: int) -> ir.Value:
        return code.load(code.gep(code.bitcast(row, vector.as_pointer()), [INDEX(place)]), align=2)

    if "bfloat16" in stored.fields:
        # A bfloat16 is the top half of a float32. Read two as one word: a shift gives the first,
        # and clearing the bottom half gives the second.
        pairs = load(WORDS, 0)
        halves = code.shl(pairs, WORDS(16)), code.and_(pairs, WORDS(-(2**16)))
        return [code.bitcast(half, FLOATS) for half in halves]
    if "float16" in stored.fields:  # For this the CPU has an instruction.
        return [code.fpext(load(ir.VectorType(ir.HalfType(), LANES), i), FLOATS) for i in (0, 1)]
    return [load(FLOATS, 0), load(FLOATS, 1)]


def _call(code: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    """Call one of LLVM's own functions, which becomes one instruction."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return code.call(cgutils.get_or_insert_function(code.module, signature, name), operands)
