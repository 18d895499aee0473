"""Where the tokens of a pass go in a cache, and what each of them may see. Chapter 8 builds it.

Everything here follows from one fact about each slot: which slot it follows. So chains, trees and
batches need no code of their own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor


def as_chain(count: int) -> range:
    """The parents of `count` tokens that follow the cache, and then one another."""
    return range(-1, count - 1)


def is_chain(parents: Sequence[int]) -> bool:
    """Whether each token follows the one before it."""
    return list(parents) == list(as_chain(len(parents)))


def to_device(values: object, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`values` as a tensor on `device`, without waiting for the work that is queued there."""
    on_host = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda":  # A copy from pinned memory takes its turn in the queue.
        return on_host.pin_memory().to(device, non_blocking=True)
    return on_host.to(device)


@dataclass(frozen=True)
class SlotTree:
    """Which slot follows which, in one row of a cache.

    The first `trunk` slots form a plain chain. Each later slot is on a branch of a tree, and
    `branch_parents` lists the slot that it follows.
    """

    trunk: int = 0
    branch_parents: tuple[int, ...] = ()

    def __len__(self) -> int:
        return self.trunk + len(self.branch_parents)

    def extended(self, parents: Sequence[int]) -> "SlotTree":
        """Add a slot for each parent. Parents count from the first new slot: -1 is the last old."""
        old_length = len(self)
        trunk = self.trunk
        branch_parents = list(self.branch_parents)
        for index, parent in enumerate(parents):
            if not -old_length - 1 <= parent < index:
                raise ValueError(f"parents[{index}] is {parent}, which is not an earlier token")
            if parent == index - 1 and not branch_parents:
                trunk += 1
            else:
                branch_parents.append(old_length + parent)
        return SlotTree(trunk, tuple(branch_parents))

    def path_to(self, slot: int) -> tuple[int, list[int]]:
        """The way to `slot`: how many trunk slots it starts with, then its branch slots."""
        branch = []
        while slot >= self.trunk:
            branch.append(slot)
            slot = self.branch_parents[slot - self.trunk]
        branch.reverse()
        return slot + 1, branch


@dataclass(frozen=True)
class Layout:
    """All that a model needs to place the tokens of one pass. Short rows are padded on the left.

    Attributes:
        rows: The rows of the cache that take part.
        slots: [rows, tokens], where each token's key and value are written.
        positions: [rows, tokens], each token's place in its own text: its number of ancestors.
        tree_mask: The `mask`, or None if that is the usual causal one of a single chain.
        span: How many slots, counted from the first, the pass reads.
        real: [rows, tokens], False at padding. None if there is none that is worth skipping.
    """

    rows: slice
    slots: Tensor
    positions: Tensor
    tree_mask: Tensor | None
    span: int
    real: Tensor | None = None

    @property
    def is_chain(self) -> bool:
        """True for a single row with no branches."""
        return self.tree_mask is None

    @property
    def is_prefill(self) -> bool:
        """True for a chain with nothing before it. Attention then needs no mask."""
        return self.is_chain and self.span == self.slots.shape[1]

    @property
    def mask(self) -> Tensor:
        """[rows, 1, tokens, span], True where a token may look at a slot."""
        if self.tree_mask is not None:
            return self.tree_mask
        # Made only on demand, because a prefill's would grow as the square of the prompt.
        every_slot = torch.arange(self.span, device=self.slots.device)
        return every_slot <= self.slots[:, None, :, None]

    def additive_mask(self, dtype: torch.dtype) -> Tensor:
        """The mask [rows, 1, tokens, span] as numbers to add to attention scores."""
        mask = self.mask
        zeros = torch.zeros_like(mask, dtype=dtype)
        return zeros.masked_fill_(~mask, torch.finfo(dtype).min)

    def within(self, window: int | None) -> "Layout":
        """The same pass for a layer in which a token sees only so many tokens, its own included."""
        if window is None or window >= self.span:  # Nothing is out of sight.
            return self
        mask = self.mask
        # A token's ancestors lie in the order of their positions, so we keep the last of them.
        too_old = self.positions[:, None, :, None] + 1 - window
        is_near = mask.cumsum(-1) > too_old
        return replace(self, tree_mask=mask & is_near)

    def skip_padding(self, work: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`work` on each vector of `x` [rows, last tokens, width], with zeros for the padding."""
        if self.real is None:
            return work(x)
        real = self.real[:, -x.shape[1] :]
        done = work(x[real])  # [real tokens, outputs]
        padded = done.new_zeros(*real.shape, done.shape[-1])
        return padded.index_put_((real,), done)


def lay_out(
    rows: slice,
    trees: Sequence[SlotTree],
    counts: Sequence[int],
    padding_slot: int,
    device: torch.device,
) -> Layout:
    """Lay out a pass that fills the last `counts[i]` slots of each of `trees`."""
    width = max(counts)
    span = max(len(tree) for tree in trees)
    if len(trees) == 1 and not trees[0].branch_parents:
        # In a chain, a token's slot is its position.
        places = torch.arange(span - width, span, device=device)[None]
        return Layout(rows, slots=places, positions=places, tree_mask=None, span=span)

    slots = []
    paths: list[list[tuple[int, list[int]]]] = []
    for tree, count in zip(trees, counts, strict=True):
        new_slots = list(range(len(tree) - count, len(tree)))
        padding = width - count
        slots.append([padding_slot] * padding + new_slots)
        # Padding looks at slot 0, because a token that sees nothing would produce NaN.
        paths.append([(1, [])] * padding + [tree.path_to(slot) for slot in new_slots])

    # A token sees the slots on its path: a stretch of the trunk, and then its own branch.
    trunk_seen = torch.tensor([[trunk for trunk, _ in row_paths] for row_paths in paths])
    mask = torch.arange(span) < trunk_seen[:, :, None]  # [rows, tokens, span]
    for row, row_paths in enumerate(paths):
        for token, (_, branch) in enumerate(row_paths):
            if branch:
                mask[row, token, branch] = True
    positions = mask.sum(-1) - 1

    # A CPU pays in full for padding. A GPU would pay more to find out where it is.
    real = None
    if device.type == "cpu" and min(counts) < width:
        real = torch.tensor(slots) != padding_slot
    return Layout(
        rows=rows,
        slots=to_device(slots, device),
        positions=to_device(positions, device),
        tree_mask=to_device(mask[:, None], device),
        span=span,
        real=real,
    )
