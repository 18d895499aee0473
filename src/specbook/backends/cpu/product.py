"""A whole product, as stages for a team: put the inputs in order, and then multiply the panels."""

from functools import cache
from typing import Any

import numpy
from numba import carray

from specbook.backends.cpu.activations import round_inputs
from specbook.backends.cpu.addresses import call_at, floats_at, pointer, record_type
from specbook.backends.cpu.float_tile import arrange_inputs
from specbook.backends.cpu.runtime import callback, helper
from specbook.backends.cpu.team import MEMBER, take

PART = record_type(
    "function",
    "panels",
    "panel_count",
    "panel_bytes",
    "panel_outputs",
    "inputs",
    "tile",
    "zero",
    "group",
    "bias",
    "column",
    "is_last",
)
"""One packed matrix of a linear layer. A layer has several if it stacks different formats.

    function: The address of its format's product with one panel.
    panels, bias: The addresses of its weights, and of its bias, or 0.
    tile: The most tokens in a tile, if its weights are floats. 0 if they are quantised.
    zero, group: If they are quantised, as in their `Format`.
    column: Where its outputs start among the layer's.
    is_last: Whether it ends the layer's records, which lie one after another.
"""
PRODUCT = record_type("parts", "tokens", "x", "x_width", "y", "y_width", "arranged")
"""The job of one linear layer alone: `y` [tokens, y_width] from `x` [tokens, x_width]."""

MOST_PARTS = 2**16
"""An array at an address needs a length. Reading stops long before this, at `is_last`."""
INPUTS_IN_UNIT = 256
LEAST_INPUTS = 4096
LEAST_BYTES = 32_768
"""Taking a share of work costs about as much as handling so many inputs, or bytes of weights."""


@helper()
def multiply(me: Any, parts: int, x: numpy.ndarray, y: numpy.ndarray, arranged: int) -> None:
    """Set the start of each row of `y` [tokens, ...] to the product with that of `x`.

    `parts` is the address of the layer's records, and `arranged` is room for a copy of `x`.
    The last panel is written whole, so each row of `y` must have room for that.
    """
    for part in carray(pointer(parts), MOST_PARTS, PART):
        _arrange(me, part, x, arranged)
        _multiply_panels(me, part, arranged, y)
        if part.is_last:
            return


@helper()
def _arrange(me: Any, part: Any, x: numpy.ndarray, arranged: int) -> None:
    units = (part.inputs + INPUTS_IN_UNIT - 1) // INPUTS_IN_UNIT
    least = LEAST_INPUTS // (INPUTS_IN_UNIT * len(x)) + 1
    while take(me, units, least):
        start = me.first * INPUTS_IN_UNIT
        stop = min(me.end * INPUTS_IN_UNIT, part.inputs)
        if part.tile:
            arrange_inputs(x, part.inputs, start, stop, part.tile, arranged)
        else:
            round_inputs(x, start, stop, part.zero, part.group, arranged)


@helper()
def _multiply_panels(me: Any, part: Any, arranged: int, y: numpy.ndarray) -> None:
    least = LEAST_BYTES // part.panel_bytes + 1
    while take(me, part.panel_count, least):
        for number in range(me.first, me.end):
            panel = part.panels + number * part.panel_bytes
            first_output = number * part.panel_outputs
            column = part.column + first_output
            outputs = numpy.int64(y.ctypes.data) + 4 * column
            call_at(part.function, (panel, arranged, part.inputs, len(y), outputs, y.strides[0]))
            if part.bias:
                bias = floats_at(part.bias + 4 * first_output, part.panel_outputs)
                for token in range(len(y)):
                    for i in range(len(bias)):
                        y[token, column + i] += bias[i]


def _run_product(job_address: int, member: int) -> None:
    job = carray(pointer(job_address), 1, PRODUCT)[0]
    me = carray(pointer(member), 1, MEMBER)[0]
    x = floats_at(job.x, (job.tokens, job.x_width))
    y = floats_at(job.y, (job.tokens, job.y_width))
    multiply(me, job.parts, x, y, job.arranged)


@cache
def product_job() -> Any:
    """The compiled function that does a `PRODUCT`."""
    return callback(_run_product)
