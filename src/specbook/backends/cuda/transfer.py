"""Moving small values between the host and a GPU without making either wait. See chapter 12.

The host queues work and runs on. It must stop for the queue to empty whenever it reads a value
back, and also when it sends one the usual way, with `torch.tensor(values, device=...)`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from specbook.core.layout import to_device

READS = ("item", "tolist", "cpu", "__bool__", "__int__", "__float__", "__index__")


class UnreadIds(Sequence[int]):
    """Token ids `on_device` [tokens], which act as a tuple. Looking at one means a wait."""

    def __init__(self, on_device: Tensor) -> None:
        self.on_device = on_device

    @cached_property
    def _read(self) -> tuple[int, ...]:
        return tuple(self.on_device.tolist())

    def __len__(self) -> int:
        return len(self.on_device)

    def __getitem__(self, index: Any) -> Any:
        return self._read[index]

    def __eq__(self, other: object) -> bool:
        return self._read == other

    def __hash__(self) -> int:
        return hash(self._read)

    def __mul__(self, count: int) -> tuple[int, ...]:
        return self._read * count

    def __add__(self, after: tuple[int, ...]) -> tuple[int, ...]:
        return self._read + tuple(after)

    def __radd__(self, before: tuple[int, ...]) -> "UnreadIds":
        ids = self.on_device
        return UnreadIds(torch.cat([send(before, ids.device, ids.dtype), ids]))


def send(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`values`, which are numbers, a CPU tensor or `UnreadIds`, as a tensor on `device`."""
    if isinstance(values, UnreadIds):
        return values.on_device.to(device)
    return to_device(values, device, dtype)


def ids_below(size: int, tokens: Sequence[int]) -> Sequence[int]:
    """`tokens` with 0 in the place of each id of `size` or more. Unread ones stay so."""
    if isinstance(tokens, UnreadIds):
        return UnreadIds(tokens.on_device * (tokens.on_device < size))
    return [token if token < size else 0 for token in tokens]


class _ReadCounter(TorchFunctionMode):
    count = 0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.count += function in [getattr(Tensor, name) for name in READS]
        return function(*args, **(kwargs or {}))


def count_reads(work: Callable[[], object]) -> int:
    """How often `work` reads a tensor's values into Python. On a GPU, each read is a wait."""
    with _ReadCounter() as counter:
        work()
    return counter.count
