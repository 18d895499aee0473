"""Multiplying bytes, in the way of each kind of CPU. They all give exactly the same sums.

Every lane of a vector is one output, and holds the codes of four of its weights. One *step*
multiplies those by four activations, which are the same in every lane, and adds up the products.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from specbook.backends.cpu.writing import SHORT, call, lanes_of

Steps = Sequence[tuple[ir.Value, ir.Value]]
"""Pairs of weights and activations, each a vector of bytes [lanes * 4]."""
LARGEST_ACTIVATION = 127


class Dot(NamedTuple):
    """`add(code, sums, steps, bits)` returns `sums` [lanes] plus the products of the `steps`.

    Attributes:
        lanes: How many outputs fit in one of its registers.
        signs_bytes: Whether it wants 8-bit weights with their sign, and not as codes from 0 to 255.
    """

    add: Callable[[ir.IRBuilder, ir.Value, Steps, int], ir.Value]
    lanes: int
    signs_bytes: bool


def _vnni(name: str, code: ir.IRBuilder, sums: ir.Value, steps: Steps, bits: int) -> ir.Value:
    """x86's VNNI has one instruction for a step, with unsigned weights and signed activations."""
    for weights, activations in steps:
        # Older versions of LLVM take the bytes as words, and newer ones accept that too.
        weights = code.bitcast(weights, sums.type)
        activations = code.bitcast(activations, sums.type)
        sums = call(code, name, sums.type, sums, weights, activations)
    return sums


def _pairs(
    names: tuple[str, str], code: ir.IRBuilder, sums: ir.Value, steps: Steps, bits: int
) -> ir.Value:
    """Without VNNI, one instruction adds pairs of products in 16 bits, and a second adds those."""
    add_byte_pairs, add_short_pairs = names
    shorts = ir.VectorType(SHORT, 2 * sums.type.count)
    pairs = []
    for weights, activations in steps:
        if bits == 8:
            # Two codes of 255 would overflow. So use signed weights, and move their signs across.
            is_negative = code.icmp_signed("<", weights, weights.type(None))
            activations = _negated_where(code, is_negative, activations, weights)
            weights = code.select(is_negative, code.neg(weights), weights)
        pairs.append(call(code, add_byte_pairs, shorts, weights, activations))

    # Small codes leave room to add several steps in 16 bits, before they have to be widened.
    largest_pair = 2 * min(2**bits - 1, 128) * LARGEST_ACTIVATION
    room = (2**15 - 1) // largest_pair
    for start in range(0, len(pairs), room):
        total = pairs[start]
        for more in pairs[start + 1 : start + room]:
            total = code.add(total, more)
        sums = code.add(sums, call(code, add_short_pairs, sums.type, total, shorts(1)))
    return sums


def _negated_where(
    code: ir.IRBuilder, is_negative: ir.Value, activations: ir.Value, weights: ir.Value
) -> ir.Value:
    if weights.type.count == 32:  # AVX2 has an instruction for this, which AVX-512 dropped.
        return call(code, "llvm.x86.avx2.psign.b", activations.type, activations, weights)
    return code.select(is_negative, code.neg(activations), activations)


def _sdot(code: ir.IRBuilder, sums: ir.Value, steps: Steps, bits: int) -> ir.Value:
    """Arm has one instruction for a step, in which both sides are signed."""
    for weights, activations in steps:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        sums = call(code, name, sums.type, sums, weights, activations)
    return sums


def _plain(code: ir.IRBuilder, sums: ir.Value, steps: Steps, bits: int) -> ir.Value:
    """Any other CPU widens each byte, multiplies and adds."""
    for weights, activations in steps:
        count = weights.type.count
        shorts = ir.VectorType(SHORT, count)
        products = code.mul(code.sext(weights, shorts), code.sext(activations, shorts))
        for first in range(4):
            every_fourth = lanes_of(code, products, range(first, count, 4))
            sums = code.add(sums, code.sext(every_fourth, sums.type))
    return sums


_AVX512_PAIRS = ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512")
_AVX2_PAIRS = ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd")
DOTS = {
    "vnni 512": Dot(partial(_vnni, "llvm.x86.avx512.vpdpbusd.512"), 16, signs_bytes=False),
    "vnni 256": Dot(partial(_vnni, "llvm.x86.avx512.vpdpbusd.256"), 8, signs_bytes=False),
    "pairs 512": Dot(partial(_pairs, _AVX512_PAIRS), 16, signs_bytes=True),
    "pairs 256": Dot(partial(_pairs, _AVX2_PAIRS), 8, signs_bytes=True),
    "sdot": Dot(_sdot, 4, signs_bytes=True),
    "plain": Dot(_plain, 4, signs_bytes=True),
}
