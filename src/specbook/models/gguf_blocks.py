"""How llama.cpp lays out each type of weight in bytes, and how to get the stored values back."""

import gguf
import numpy as np
import torch
from torch import Tensor

from specbook.backends.quantised import FORMATS, ROWS_AT_ONCE, Format, QuantisedWeight, Weight

FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}

SCALE = ("scales", "<f2")
MINIMUM = ("minimums", "<f2")
GROUPS = ("groups", "u1", 12)
LAYOUTS = {
    "Q8_0": np.dtype([SCALE, ("codes", "u1", 32)]),
    "Q4_0": np.dtype([SCALE, ("low", "u1", 16)]),
    "Q4_1": np.dtype([SCALE, MINIMUM, ("low", "u1", 16)]),
    "Q5_0": np.dtype([SCALE, ("high", "u1", 4), ("low", "u1", 16)]),
    "Q5_1": np.dtype([SCALE, MINIMUM, ("high", "u1", 4), ("low", "u1", 16)]),
    "Q4_K": np.dtype([SCALE, MINIMUM, GROUPS, ("low", "u1", 128)]),
    "Q5_K": np.dtype([SCALE, MINIMUM, GROUPS, ("high", "u1", 32), ("low", "u1", 128)]),
    "Q6_K": np.dtype([("low", "u1", 128), ("high", "u1", 64), ("groups", "i1", 16), SCALE]),
}
"""One stored block of each type. `low` has the four low bits of each code, and `high` the rest."""


def can_unpack(kind: str) -> bool:
    """Whether we, or else the `gguf` package, can read the type that is called `kind`."""
    return kind in FLOATS or hasattr(gguf.quants, kind)


def unpack(stored: np.ndarray, kind: str) -> Weight:
    """The matrix [rows, inputs] whose bytes are `stored` [rows, bytes in a row].

    A type that the kernel lacks is widened to float32.
    """
    if kind in FLOATS:
        return torch.from_numpy(stored).view(FLOATS[kind])
    if kind not in LAYOUTS:
        return torch.from_numpy(gguf.dequantize(stored, gguf.GGMLQuantizationType[kind]))

    form = FORMATS[kind]
    blocks = stored.view(LAYOUTS[kind])  # [rows, blocks]
    codes = np.empty((*blocks.shape, form.span), np.uint8)
    for first in range(0, len(blocks), ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        codes[rows] = _codes(blocks[rows], form)
    parts = {"codes": codes, "scales": blocks["scales"].copy()}
    if form.has_minimum and form.has_groups:
        parts["minimums"] = -blocks["minimums"]  # These types store what to subtract.
        parts["group_scales"], parts["group_minimums"] = _six_bit_groups(blocks["groups"])
    elif form.has_minimum:
        parts["minimums"] = blocks["minimums"].copy()
    elif form.has_groups:
        parts["group_scales"] = blocks["groups"].copy()
    return QuantisedWeight(form, **{name: _as_rows(part) for name, part in parts.items()})


def _as_rows(part: np.ndarray) -> Tensor:
    return torch.from_numpy(part).flatten(1)


def _codes(blocks: np.ndarray, form: Format) -> np.ndarray:
    """[rows, blocks, span], uint8."""
    if form.bits == 8:
        return blocks["codes"] + np.uint8(form.zero)  # They are signed, and this wraps round.
    codes = _split_bytes(blocks["low"], bits=4, run=_low_run(form))
    if form.bits == 4:
        return codes
    if form.has_groups:
        high = _split_bytes(blocks["high"], bits=form.bits - 4, run=32)
    else:
        high = np.unpackbits(blocks["high"].ravel(), bitorder="little").reshape(codes.shape)
    high <<= 4
    codes |= high
    return codes


def _low_run(form: Format) -> int:
    """How far apart two weights are if their low bits share a byte."""
    if not form.has_groups:
        return 16
    return 64 if form.bits == 6 else 32


def _split_bytes(packed: np.ndarray, bits: int, run: int) -> np.ndarray:
    """The numbers of so many `bits` in `packed` [rows, blocks, bytes], one to a byte.

    A `run` of bytes holds that many numbers in its lowest bits, the next ones above those, and
    so on.
    """
    one_run = np.dtype((np.void, run))  # NumPy moves a run far sooner as one item than as bytes.
    stored = np.ascontiguousarray(packed.view(one_run)).view(np.uint8).ravel()
    in_a_byte = 8 // bits
    runs = np.empty((len(stored) // run, in_a_byte), one_run)
    for place in range(in_a_byte):
        numbers = stored >> (place * bits)
        numbers &= 2**bits - 1
        runs[:, place] = numbers.view(one_run)
    return runs.view(np.uint8).reshape(*packed.shape[:2], -1)


def _six_bit_groups(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eight scales and eight minimums, each [rows, blocks, 8], from `packed` [rows, blocks, 12].

    The first four of each have a byte to themselves, with two bits to spare. Those are the top
    bits of the last four, whose low bits share the remaining bytes.
    """
    first_scales, first_minimums, shared = np.split(packed, 3, axis=-1)
    last_scales = (first_scales >> 6 << 4) | (shared & 15)
    last_minimums = (first_minimums >> 6 << 4) | (shared >> 4)
    scales = np.concatenate([first_scales & 63, last_scales], axis=-1)
    minimums = np.concatenate([first_minimums & 63, last_minimums], axis=-1)
    return scales.view(np.int8), minimums.view(np.int8)
