"""From `Block`s and tensors to the records that the compiled layers read, and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy
import torch
from torch import Tensor

from specbook.backends.block import Block
from specbook.backends.cpu.addresses import address_of, new_record
from specbook.backends.cpu.fused import LAYER, PASS, layers_job
from specbook.backends.cpu.integer_tile import MOST_TOKENS
from specbook.backends.cpu.linear import WIDEST_PANEL, pieces_of
from specbook.backends.cpu.threads import THREADS
from specbook.core import Cache, Layout

Array = numpy.ndarray


class Described(NamedTuple):
    """A block as the kernel sees it.

    Attributes:
        record, address: Its `LAYER`, and where that lies.
        gains: Our own copies, since PyTorch moves a tensor when it is sent to another process.
        widest: The most numbers that any of its products reads or writes for a token.
    """

    record: Array
    address: int
    gains: dict[str, Array]
    widest: int


_described: WeakKeyDictionary[Block, Described] = WeakKeyDictionary()


def run_compiled(
    blocks: Sequence[Block],
    x: Tensor,
    frequencies: Tensor,
    layout: Layout,
    cache: Cache,
    attention_input: Tensor | None = None,
) -> Tensor:
    """`Backend.run_blocks`, for blocks whose products are all `TunedLinear`."""
    head_size = 2 * len(frequencies)
    _check_sizes(blocks[0], x, head_size, attention_input)
    frequencies = frequencies.float().contiguous()

    # Padding is left out, and the tokens of all the rows are laid end to end.
    is_real = numpy.ones(x.shape[:2], bool) if layout.real is None else layout.real.numpy()

    def real_tokens(padded: Tensor) -> Array:
        return padded.numpy(force=True)[is_real]

    states = real_tokens(x)  # [tokens, width]
    rows = is_real.nonzero()[0] + (layout.rows.start or 0)
    places = numpy.stack([rows, real_tokens(layout.slots), real_tokens(layout.positions)], axis=1)
    mask = None if layout.is_chain else real_tokens(layout.mask[:, 0])
    given = None if attention_input is None else real_tokens(attention_input)

    described = [_describe(block) for block in blocks]
    addresses = []
    for block, description in zip(blocks, described, strict=True):
        addresses.append((description.address, *_cache_of(block, head_size, cache, layout)))
    layers = numpy.array(addresses, numpy.int64)
    # A product's input, that input in the order of reading, and its output. Each row has room
    # to spare, because the last vector of a step may run past its end.
    scratch_width = max(each.widest for each in described) + WIDEST_PANEL
    scratch = numpy.empty((3, min(len(states), MOST_TOKENS), scratch_width), numpy.float32)

    # A token sees only earlier slots, so each piece can go through all the layers before the next.
    for piece in pieces_of(len(states)):
        job = new_record(
            PASS,
            layer_count=len(layers),
            layers=address_of(layers),
            tokens=piece.stop - piece.start,
            width=x.shape[-1],
            head_size=head_size,
            frequencies=frequencies.data_ptr(),
            states=address_of(states[piece]),
            attention_input=0 if given is None else address_of(given[piece]),
            input_width=0 if given is None else given.shape[1],
            places=address_of(places[piece]),
            mask=0 if mask is None else address_of(mask[piece]),
            span=layout.span,
            scratch=address_of(scratch),
            scratch_width=scratch_width,
        )
        THREADS.run(layers_job().address, job)

    padded = numpy.zeros(x.shape, numpy.float32)
    padded[is_real] = states
    return torch.from_numpy(padded)


def _check_sizes(block: Any, x: Tensor, head_size: int, attention_input: Tensor | None) -> None:
    """The kernel checks no index, so with other sizes it would read and write past the end."""
    widths = [(x, block.down.out_features)]
    widths.append((x if attention_input is None else attention_input, block.qkv.in_features))
    for states, width in widths:
        if states.dtype != torch.float32 or states.shape != (*x.shape[:2], width):
            given = f"{states.dtype} {list(states.shape)}"
            raise ValueError(f"the tuned kernel needs torch.float32 [..., {width}], not {given}")
    if block.heads % block.kv_heads:
        raise ValueError(f"{block.heads} heads cannot share {block.kv_heads} key heads equally")
    if block.qkv.out_features != (block.heads + 2 * block.kv_heads) * head_size:
        raise ValueError("rotary positions turn pairs, so a head's size must be even")


def _describe(block: Any) -> Described:
    if block in _described:
        return _described[block]
    products = {name: getattr(block, name) for name in ("qkv", "attention_out", "gate_up", "down")}
    norms = {"attention": block.attention_norm, "mlp": block.mlp_norm, "qk": block.qk_norm}
    gains = {name: norm.gain.numpy(force=True).copy() for name, norm in norms.items() if norm}
    record = new_record(
        LAYER,
        heads=block.heads,
        kv_heads=block.kv_heads,
        inner=block.down.in_features,
        attention_gain=address_of(gains["attention"]),
        attention_epsilon=block.attention_norm.epsilon,
        mlp_gain=address_of(gains["mlp"]),
        mlp_epsilon=block.mlp_norm.epsilon,
        qk_gain=address_of(gains.get("qk")),
        qk_epsilon=block.qk_norm.epsilon if block.qk_norm else 0,
        **{name: address_of(linear.records) for name, linear in products.items()},
    )
    widest = max(max(each.in_features, each.columns_written) for each in products.values())
    _described[block] = Described(record, address_of(record), gains, widest)
    return _described[block]


def _cache_of(block: Block, head_size: int, cache: Cache, layout: Layout) -> tuple[int, ...]:
    """The addresses of a block's keys and values, and how many rows and slots they have."""
    if block.layer not in cache.keys:
        like = torch.empty(0, block.kv_heads, 0, head_size, dtype=torch.float32, device="cpu")
        cache.allocate(block.layer, like, like)
    keys = cache.keys[block.layer]
    values = cache.values[block.layer]
    rows, kv_heads, slots, size = keys.shape
    # The kernel checks no index, so it would write past the end.
    is_ours = (kv_heads, size, keys.dtype) == (block.kv_heads, head_size, torch.float32)
    has_room = layout.span <= slots and (layout.rows.stop or 0) <= rows
    if not (is_ours and has_room and keys.is_cpu and keys.shape == values.shape):
        raise ValueError("this cache holds another model's keys and values")
    return keys.data_ptr(), values.data_ptr(), rows, slots
