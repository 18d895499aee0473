"""Where the tokens of a pass go: their slots in the cache, their positions, and what each sees.

This is bookkeeping only. It holds no keys or values and knows no model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from specbook.gpu.transfer import send


@dataclass(frozen=True)
class Lineage:
    """Which slot follows which, in one row of a cache.

    The first `trunk` slots form a plain chain. Each later slot is on a branch of a tree, and
    `branch_parents` lists the slot that it follows.
    """

    trunk: int = 0
    branch_parents: tuple[int, ...] = ()

    def __len__(self) -> int:
        return self.trunk + len(self.branch_parents)

    def extended(self, parents: Sequence[int]) -> "Lineage":
        """Add a slot for each parent. Parents count from the first new slot: -1 is the last old."""
        trunk, branch_parents = self.trunk, list(self.branch_parents)
        for index, parent in enumerate(parents):
            if not -len(self) - 1 <= parent < index:
                raise ValueError(f"parents[{index}] is {parent}, which is not an earlier token")
            if parent == index - 1 and not branch_parents:
                trunk += 1
            else:
                branch_parents.append(len(self) + parent)
        return Lineage(trunk, tuple(branch_parents))

    def path_to(self, slot: int) -> tuple[int, list[int]]:
        """The way to `slot`: how many trunk slots it starts with, then its branch slots."""
        branch = []
        while slot >= self.trunk:
            branch.append(slot)
            slot = self.branch_parents[slot - self.trunk]
        return slot + 1, branch[::-1]


@dataclass(frozen=True)
class Layout:
    """All that a model needs to place the tokens of one pass. Short rows are padded on the left.

    Attributes:
        rows: The rows of the cache that take part.
        slots: [rows, tokens], where each token's key and value are written.
        positions: [rows, tokens], each token's place in its own text: its number of ancestors.
        mask: [rows, 1, tokens, span], True where a token may look at a slot.
        is_chain: True for a single row with no branches, whose mask is the usual causal one.
        real: [rows, tokens], False at padding. None if there is none that is worth skipping.
    """

    rows: slice
    slots: Tensor
    positions: Tensor
    mask: Tensor
    is_chain: bool
    real: Tensor | None = None

    @property
    def span(self) -> int:
        """How many slots, counted from the first, the pass reads."""
        return self.mask.shape[-1]

    def additive_mask(self, dtype: torch.dtype) -> Tensor:
        """The mask [rows, 1, tokens, span] as numbers to add to attention scores."""
        zeros = torch.zeros_like(self.mask, dtype=dtype)
        return zeros.masked_fill_(~self.mask, torch.finfo(dtype).min)

    def skip_padding(self, work: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`work` on each vector of `x` [rows, last tokens, width], with zeros for the padding."""
        if self.real is None:
            return work(x)
        real = self.real[:, -x.shape[1] :]
        done = work(x[real])
        return done.new_zeros(*real.shape, done.shape[-1]).index_put_((real,), done)


def as_chain(count: int) -> range:
    """The parents of `count` tokens that follow the cache, and then one another."""
    return range(-1, count - 1)


def left_padded(inputs: Mapping[int, Tensor]) -> Tensor:
    """Each row's `inputs` [tokens, ...] as one tensor [rows, tokens, ...], as `lay_out` pads."""
    some = next(iter(inputs.values()))
    if len(inputs) == 1:
        return some[None]
    rows = [inputs.get(row, some[:0]) for row in range(min(inputs), max(inputs) + 1)]
    return pad_sequence(rows, batch_first=True, padding_side="left")


def lay_out(
    rows: slice,
    lineages: Sequence[Lineage],
    counts: Sequence[int],
    padding_slot: int,
    device: torch.device,
) -> Layout:
    """Lay out a pass that fills the last `counts[i]` slots of each of `lineages`."""
    width, span = max(counts), max(map(len, lineages))
    slots: list[list[int]] = []
    paths: list[list[tuple[int, list[int]]]] = []
    for lineage, count in zip(lineages, counts, strict=True):
        new_slots = range(len(lineage) - count, len(lineage))
        slots.append([padding_slot] * (width - count) + list(new_slots))
        # Padding looks at slot 0, because a token that sees nothing would produce NaN.
        paths.append([(1, [])] * (width - count) + [lineage.path_to(slot) for slot in new_slots])

    trunk_seen = torch.tensor([[trunk for trunk, _ in row] for row in paths])
    mask = torch.arange(span) < trunk_seen[:, :, None]
    for row, row_paths in enumerate(paths):
        for token, (_, branch) in enumerate(row_paths):
            if branch:
                mask[row, token, branch] = True
    positions = [[trunk + len(branch) - 1 for trunk, branch in row] for row in paths]
    # A CPU pays in full for padding. A GPU would pay more to find out where it is.
    skips = device.type == "cpu" and min(counts) < width
    return Layout(
        rows=rows,
        slots=send(slots, device),
        positions=send(positions, device),
        mask=send(mask[:, None], device),
        is_chain=len(lineages) == 1 and not lineages[0].branch_parents,
        real=torch.tensor(slots) != padding_slot if skips else None,
    )
