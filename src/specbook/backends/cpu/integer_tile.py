"""The product with quantised weights, in whole numbers.

Widening each weight to float32 would leave as much arithmetic as before, behind a quarter of the
bytes, and only two or three tokens would be free. Here 32 weights and 32 rounded activations are
multiplied as bytes, which takes 8 instructions in place of 32. Only their sum is scaled as a float.

A block of weights is unpacked into registers once, and then serves every token. Each output is
summed in the order of its blocks, so a token's result does not depend on the other tokens.
"""

from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from specbook.backends.cpu.activations import OFFSETS, ROUNDED_BYTES, SCALE, SUM
from specbook.backends.cpu.dots import DOTS
from specbook.backends.cpu.instructions import INSTRUCTION_SETS, READS_FLOAT16, InstructionSet
from specbook.backends.cpu.runtime import callback
from specbook.backends.cpu.writing import (
    AHEAD,
    BYTE,
    FLOAT,
    HALF,
    INDEX,
    SHORT,
    WORD,
    at,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    times,
)
from specbook.backends.quantised import BLOCK, FORMATS, Format

STEPS = BLOCK // 4
"""A step multiplies four weights of each output."""
MOST_TOKENS = 48
"""The most tokens in one product. With more, their inputs would not stay in the CPU's cache."""


def planes_of(bits: int) -> list[int]:
    """The widths into which a code is split, low bits first. Each fits evenly into a byte."""
    return [bits] if bits in (4, 8) else [4, bits - 4]


def section_bytes(format: Format, outputs: int) -> dict[str, int]:
    """What a panel of so many `outputs` stores for each span of inputs, in order."""
    groups = format.span // format.group if format.has_groups else 0
    minimums = 1 if format.has_minimum else 0
    return {
        "scales": 2 * outputs,  # [outputs], float16
        "minimums": 2 * outputs * minimums,
        "group_scales": groups * outputs,  # [groups, outputs], int8
        "group_minimums": groups * outputs * minimums,
        "codes": format.span * format.bits // 8 * outputs,  # [blocks, bits, outputs, 4], uint8
    }


@cache
def integer_product(format_name: str, cpu_name: str) -> Any:
    """The compiled product with one panel of weights in that format."""

    def multiply(panel: int, x: int, inputs: int, tokens: int, y: int, y_stride: int) -> None:
        _panel(format_name, cpu_name, (panel, x, inputs, tokens, y, y_stride))

    return callback(multiply)


@intrinsic(prefer_literal=True)
def _panel(_: Any, format_name: Any, cpu_name: Any, arguments: Any) -> Any:
    format = FORMATS[format_name.literal_value]
    cpu = INSTRUCTION_SETS[cpu_name.literal_value]

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        PanelWriter(code, format, cpu).write(*cgutils.unpack_tuple(code, values[2]))

    return types.void(format_name, cpu_name, types.UniTuple(types.int64, 6)), write


class Unpacked(NamedTuple):
    """One block of one vector of outputs, in registers.

    Attributes:
        steps: For each step, the codes [lanes * 4].
        scales: For each group of the block, its scales [lanes].
        minimums: [lanes], if the format has them.
    """

    steps: list[ir.Value]
    scales: list[ir.Value]
    minimums: ir.Value | None


class PanelWriter:
    """Writes the loops of one panel's product into `code`."""

    def __init__(self, code: ir.IRBuilder, format: Format, cpu: InstructionSet) -> None:
        self.code = code
        self.format = format
        self.outputs = cpu.integer_panel
        self.dot = DOTS[cpu.dot]
        self.lanes = self.dot.lanes
        self.floats = ir.VectorType(FLOAT, self.lanes)
        self.bytes = ir.VectorType(BYTE, 4 * self.lanes)
        self.is_signed = format.bits == 8 and self.dot.signs_bytes
        self.sections = section_bytes(format, self.outputs)

    def write(
        self,
        panel: ir.Value,
        x: ir.Value,
        inputs: ir.Value,
        tokens: ir.Value,
        y: ir.Value,
        y_stride: ir.Value,
    ) -> None:
        """Set `y` [tokens, outputs] to the rounded `x` [blocks, tokens] times `panel`."""
        code = self.code
        row_type = ir.VectorType(FLOAT, self.outputs)
        totals = cgutils.alloca_once(code, row_type, size=MOST_TOKENS)  # [tokens, outputs]
        with cgutils.for_range(code, tokens) as token:
            code.store(row_type(None), code.gep(totals, [token.index]))

        blocks_in_span = self.format.span // BLOCK
        span_bytes = sum(self.sections.values())
        block_bytes = span_bytes // blocks_in_span
        with cgutils.for_range(code, code.udiv(inputs, INDEX(BLOCK))) as block:
            prefetch(
                code, at(code, panel, times(code, block.index, block_bytes), AHEAD), block_bytes
            )
            span_number = code.udiv(block.index, INDEX(blocks_in_span))
            span = at(code, panel, times(code, span_number, span_bytes))
            within = code.urem(block.index, INDEX(blocks_in_span))
            firsts = range(0, self.outputs, self.lanes)
            vectors = [self._unpack(span, within, first) for first in firsts]

            with cgutils.for_range(code, tokens) as token:
                number = code.add(code.mul(block.index, tokens), token.index)
                rounded = at(code, x, times(code, number, ROUNDED_BYTES))
                row = code.bitcast(code.gep(totals, [token.index]), self.floats.as_pointer())
                for place, weights in enumerate(vectors):
                    total = code.gep(row, [INDEX(place)])
                    code.store(self._add_block(weights, rounded, code.load(total)), total)

        with cgutils.for_range(code, tokens) as token:
            row = code.load(code.gep(totals, [token.index]))
            store(code, row, at(code, y, code.mul(token.index, y_stride)))

    def _add_block(self, weights: Unpacked, rounded: ir.Value, total: ir.Value) -> ir.Value:
        """`total` [lanes], plus the product of one block of weights and one of activations."""
        code = self.code
        steps = []
        for step, codes in enumerate(weights.steps):
            four_activations = self._in_every_lane(WORD, rounded, 4 * step)
            steps.append((codes, code.bitcast(four_activations, self.bytes)))

        activation_scale = self._in_every_lane(FLOAT, rounded, SCALE)
        steps_in_group = self.format.group // 4
        for group, scales in enumerate(weights.scales):
            # Starting from this offset takes the zero point off every code at once.
            sums = ir.VectorType(WORD, self.lanes)(None)
            if self.format.zero and not self.is_signed:
                sums = self._in_every_lane(WORD, rounded, OFFSETS + 4 * group)
            own_steps = steps[group * steps_in_group : (group + 1) * steps_in_group]
            sums = self.dot.add(code, sums, own_steps, self.format.bits)
            both_scales = code.fmul(scales, activation_scale)
            total = multiply_add(code, code.sitofp(sums, self.floats), both_scales, total)

        if weights.minimums is not None:
            activation_sum = self._in_every_lane(FLOAT, rounded, SUM)
            total = multiply_add(code, weights.minimums, activation_sum, total)
        return total

    def _in_every_lane(self, kind: ir.Type, rounded: ir.Value, offset: int) -> ir.Value:
        value = load(self.code, kind, at(self.code, rounded, offset))
        return splat(self.code, value, self.lanes)

    def _unpack(self, span: ir.Value, block: ir.Value, first: int) -> Unpacked:
        """Block number `block` of the `span`, for the vector of outputs that starts at `first`."""
        groups_in_block = BLOCK // self.format.group
        first_group = times(self.code, block, groups_in_block)
        scales = []
        for number in range(groups_in_block):
            group = self.code.add(first_group, INDEX(number))
            scales.append(self._factors(span, "scales", group, first))
        minimums = None
        if self.format.has_minimum:
            minimums = self._factors(span, "minimums", first_group, first)
        steps = [self._codes(span, block, first, step) for step in range(STEPS)]
        return Unpacked(steps, scales, minimums)

    def _section(self, span: ir.Value, name: str) -> ir.Value:
        earlier = list(self.sections)[: list(self.sections).index(name)]
        return at(self.code, span, sum(self.sections[each] for each in earlier))

    def _factors(self, span: ir.Value, name: str, group: ir.Value, first: int) -> ir.Value:
        """The "scales" or the "minimums" [lanes] of one `group`."""
        code = self.code
        factors = self._load_halves(at(code, self._section(span, name), 2 * first))
        if not self.format.has_groups:
            return factors
        section = self._section(span, f"group_{name}")
        place = at(code, section, times(code, group, self.outputs), first)
        multipliers = load(code, ir.VectorType(BYTE, self.lanes), place)
        return code.fmul(factors, code.sitofp(multipliers, self.floats))

    def _load_halves(self, place: ir.Value) -> ir.Value:
        """Finite float16 numbers [lanes], as float32."""
        code = self.code
        if READS_FLOAT16:
            return code.fpext(load(code, ir.VectorType(HALF, self.lanes), place), self.floats)
        # Put the sign, the exponent and the fraction in their places, and then correct the bias.
        words = ir.VectorType(WORD, self.lanes)
        bits = code.sext(load(code, ir.VectorType(SHORT, self.lanes), place), words)
        bits = code.and_(code.shl(bits, words(13)), words(0x8FFFFFFF - 2**32))
        return code.fmul(code.bitcast(bits, self.floats), self.floats(2.0**112))

    def _codes(self, span: ir.Value, block: ir.Value, first: int, step: int) -> ir.Value:
        """The codes [lanes * 4] of one `step`, put together from their planes."""
        code = self.code
        vector_bytes = 4 * self.outputs
        block_start = times(code, block, self.format.bits * vector_bytes)
        start = at(code, self._section(span, "codes"), block_start, 4 * first)
        words = ir.VectorType(WORD, self.lanes)  # x86 cannot shift single bytes.
        codes = words(None)
        lower_bits = 0
        for width in planes_of(self.format.bits):
            # A plane has `width` vectors. The steps fill their lowest bits first, and go round.
            round_number, vector = divmod(step, width)
            stored = load(code, words, at(code, start, (lower_bits + vector) * vector_bytes))
            shift = round_number * width - lower_bits
            if shift >= 0:
                moved = code.lshr(stored, words(shift))
            else:
                moved = code.shl(stored, words(-shift))
            mask = (2**width - 1) << lower_bits
            codes = code.or_(codes, code.and_(moved, code.bitcast(self.bytes(mask), words)))
            lower_bits += width
        codes = code.bitcast(codes, self.bytes)
        if self.is_signed:
            codes = code.sub(codes, self.bytes(self.format.zero))
        return codes
